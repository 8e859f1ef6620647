// Convolution and its gradients on the CPU. Problems here are not empty.
#pragma once

#include "kernels/cpu/plan/plan.h"
#include "kernels/cpu/tensor.h"

namespace halfwave::cpu {

struct Job {
  const Problem& problem;
  const CpuPlan& plan;
  Threads threads;
  // Of the size that the plan gives for the pass and these threads, and aligned to 64 bytes.
  std::byte* workspace;
};

struct Forward {
  Tensor input;
  Tensor weight;
  Tensor bias;
  Tensor output;
  KeptSpectra kept{};  // For a frozen weight.
};

struct Backward {
  Tensor grad_output;
  Tensor input;   // Read only for the weight's gradient.
  Tensor weight;  // Read only for the input's.
  Tensor grad_input;
  Tensor grad_weight;
  Tensor grad_bias;
};

// Whether some inputs are in no tile. Their gradient is zero, and is the caller's to write.
bool skips_inputs(const Problem& problem, const CpuPlan& plan);

void convolve(const Job& job, const Forward& tensors);
void convolve_backward(const Job& job, const Backward& tensors);

}  // namespace halfwave::cpu
