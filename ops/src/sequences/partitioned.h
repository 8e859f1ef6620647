// long_conv and streams in terms of causal sums. Calls here are checked and not empty, and each of
// their channels has its own filter.
#pragma once

#include "ops/src/causal/sum.h"
#include "ops/src/fallback.h"
#include "ops/src/gpu.h"
#include "ops/src/sequences/call.h"

namespace halfwave::sequences {

bool is_partitioned(const Call& call);

// It writes to a tensor from `empty_result`.
void partitioned_forward(const Call& call, const at::Tensor& output);
// It takes out of `gradients` those that it has filled in. The rest need no causal sum.
void partitioned_backward(const Call& call, const at::Tensor& grad_output,
                          PerOperand<at::Tensor>& gradients);

// The taps that meet the input, as [1 or batch, filters, taps]. A two-sided kernel is a causal one
// and a mirrored one, which share its middle tap.
std::array<at::Tensor, 2> sides_of(const Call& call);

Job job_of(const Call& call, int64_t taps, bool kernels_failed = false);
causal::SumKind kind_of(const Call& call, const at::Tensor& source_gate = {});
causal::Plan plan_of(const Job& job, causal::SumKind kind);

// Gives `work` whether the GPU's kernels have failed. Then it is to use the CPU's.
template <class Work>
auto with_fallback(const Call& call, Work work) {
  try {
    return work(false);
  } catch (const KernelError& error) {
    if (call.algorithm != "auto" && call.algorithm != "fft") throw;
    warn_of_fallback(error);
    return work(true);
  }
}

template <class Work>
void with_plan(const Call& call, const causal::Call& sum, Work work) {
  with_fallback(call, [&](bool kernels_failed) {
    const Job job = job_of(call, sum.taps.size(2), kernels_failed);
    work(job, plan_of(job, sum.kind()));
  });
}

}  // namespace halfwave::sequences
