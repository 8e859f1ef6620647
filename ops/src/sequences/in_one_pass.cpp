#include "ops/src/sequences/in_one_pass.h"

#include <ATen/ops/empty.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <algorithm>
#include <optional>

#include "ops/src/convolution.h"
#include "ops/src/engines/lines.h"

namespace halfwave::sequences {
namespace {

// The convolution of `call.lines(call.input)`, if the line kernels would run it.
std::optional<Job> planned_on_lines(const Call& call) {
  if (call.mode == Mode::kStrict || !call.input.is_cuda()) return {};
  const at::IntArrayRef sizes = call.input.sizes();
  const int64_t items = call.kernel.dim() == 2 ? sizes[0] : 1;
  const int64_t filters = sizes[0] / items * sizes[1];
  const int64_t taps = std::min(call.kernel.size(-1), sizes[2]);
  const auto shaped = [&](at::IntArrayRef like) { return call.input.as_strided(like, {0, 0, 0}); };
  constexpr std::array<int64_t, 1> kOne{1};
  const std::array<int64_t, 2> padding{taps - 1, 0};
  const Settings settings{kOne,
                          padding,
                          kOne,
                          filters,
                          call.mode == Mode::kCircular ? "circular" : "zeros",
                          call.precision,
                          call.algorithm};
  Job job = plan_job(settings, shaped({items, filters, sizes[2]}), shaped({filters, 1, taps}));
  return job.plan.runs_line_kernels() ? std::optional(job) : std::nullopt;
}

class OnePass {
 public:
  OnePass(const Call& call, const Job& job) : call_(call), job_(job) {}

  // Makes gate * (conv(pregate * input, kernel) + skip * pregate * input).
  void forward(const at::Tensor& output, const at::Tensor& gate) const {
    const at::Tensor result = writable(output);
    run_lines(job_, {.source = signal_,
                     .result = {lines(result), lines(gate)},
                     .taps = taps_,
                     .reversed_taps = false});
    deliver(result, output);
  }

  void backward(const at::Tensor& given, const PerOperand<at::Tensor>& gradients) const {
    const at::Tensor grad_output = with_contiguous_samples(given);
    const at::Tensor postgate = lines(call_.postgate);
    if (gradients[kPostgate].defined()) forward(gradients[kPostgate], grad_output);
    const at::Tensor grad_input = writable(gradients[kInput]);
    const at::Tensor grad_pregate = writable(gradients[kPregate]);
    GatedLines result{lines(grad_input), signal_.gate};
    if (grad_pregate.defined() && grad_input.defined()) {
      result.twin = lines(grad_pregate);
      result.twin_gate = signal_.values;
    } else if (grad_pregate.defined()) {
      result = {lines(grad_pregate), signal_.values};
    }

    const at::Tensor& grad_kernel = gradients[kKernel];
    const at::Tensor& grad_skip = gradients[kSkip];
    const bool in_place = grad_kernel.defined() && !grad_skip.defined() && takes_kernel_whole();
    at::Tensor grad_taps;
    if (in_place) {
      grad_taps = grad_kernel.view(taps_.sizes());
    } else if (grad_kernel.defined() || grad_skip.defined()) {
      grad_taps = at::empty(taps_.sizes(), taps_.options().dtype(at::kFloat));
    }
    if (!result.values.defined() && !grad_taps.defined()) return;
    run_lines(job_, {.backward = true,
                     .source = {lines(grad_output), postgate},
                     .result = result,
                     .input = grad_taps.defined() ? signal_ : GatedLines{},
                     .taps = taps_,
                     .grad_taps = grad_taps,
                     .reversed_taps = false});

    deliver(grad_input, gradients[kInput]);
    deliver(grad_pregate, gradients[kPregate]);
    if (grad_kernel.defined() && !in_place) grad_kernel.copy_(call_.kernel_gradient(grad_taps[0]));
    // skip is a part of the first tap.
    if (grad_skip.defined())
      grad_skip.copy_(grad_taps.select(2, 0).view({-1, grad_skip.size(0)}).sum(0));
  }

 private:
  [[nodiscard]] bool takes_kernel_whole() const {
    return call_.kernel.size(-1) <= call_.input.size(2);
  }

  // The kernels need contiguous samples, so a transposed view is copied, once.
  [[nodiscard]] at::Tensor lines(const at::Tensor& sequence) const {
    if (!sequence.defined()) return {};
    return call_.lines(with_contiguous_samples(sequence));
  }

  static at::Tensor writable(const at::Tensor& result) {
    if (!result.defined() || result.is_contiguous()) return result;
    return at::empty(result.sizes(), result.options());
  }

  static void deliver(const at::Tensor& written, const at::Tensor& result) {
    if (!written.is_same(result)) copy_lines(result, written);
  }

  const c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::autocast_dispatch_keyset};
  const Call& call_;
  const Job& job_;
  GatedLines signal_{lines(call_.input), lines(call_.pregate)};
  at::Tensor taps_ =
      (call_.skip.defined() || !takes_kernel_whole() ? call_.taps() : call_.kernel.flatten(0, -2))
          .unsqueeze(0);
};

}  // namespace

bool forward_in_one_pass(const Call& call, const at::Tensor& output) {
  const std::optional<Job> job = planned_on_lines(call);
  if (job) OnePass(call, *job).forward(output, call.postgate);
  return job.has_value();
}

bool backward_in_one_pass(const Call& call, const at::Tensor& grad_output,
                          const PerOperand<at::Tensor>& gradients) {
  const std::optional<Job> job = planned_on_lines(call);
  if (job) OnePass(call, *job).backward(grad_output, gradients);
  return job.has_value();
}

}  // namespace halfwave::sequences
