#include "ops/src/sequences/long_conv.h"

#include <ATen/ops/mul.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "ops/src/sequences/filtering.h"
#include "ops/src/sequences/strict.h"

namespace halfwave::sequences {
namespace {

at::Tensor filtered(const Call& call, const at::Tensor& lines, const at::Tensor& taps,
                    const at::Tensor& later_gate = {}) {
  const at::Tensor result = call.mode == Mode::kStrict
                                ? StrictFiltering(call, lines, taps).forward()
                                : Filtering::whole(call, lines, taps).forward(later_gate);
  return result.reshape(call.input.sizes());
}

}  // namespace

void composed_forward(const Call& call, at::Tensor& output) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::Tensor lines = call.lines(call.gated(call.input, call.pregate));
  at::Tensor result;
  if (call.mode == Mode::kStrict) {
    const at::Tensor taps = call.taps();
    // The kernel's gradient takes the whole line, which a named engine may refuse.
    if (call.algorithm != "auto" && call.algorithm != "fft") {
      Filtering::whole(call, lines, taps).check_engine();
    }
    const StrictFiltering strict(call, lines, taps);
    if (strict.run_kernel(output, call.postgate)) return;
    result = strict.forward().reshape(output.sizes());
  } else {
    result = filtered(call, lines, call.taps(), call.postgate);
  }
  if (call.postgate.defined()) {
    at::mul_out(output, result, call.postgate);
  } else {
    output.copy_(result);
  }
}

PerOperand<at::Tensor> composed_backward(const Call& call, const at::Tensor& grad_output,
                                         PerOperand<bool> wanted) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::Tensor signal = call.gated(call.input, call.pregate);
  const at::Tensor grad_result = call.gated(grad_output, call.postgate);
  const at::Tensor lines = call.lines(signal);
  const at::Tensor grad_lines = call.lines(grad_result);
  const at::Tensor taps = call.taps();

  const bool signal_wanted = wanted[kInput] || wanted[kPregate];
  const bool strict = call.mode == Mode::kStrict;
  at::Tensor grad_signal;
  PerOperand<at::Tensor> gradients;
  if (const bool with_taps = signal_wanted && !strict; with_taps || wanted[kKernel]) {
    const std::array gates{call.pregate, wanted[kPregate] ? call.input : at::Tensor()};
    const auto [of_lines, of_taps] =
        Filtering::whole(call, lines, taps).backward(grad_lines, with_taps, wanted[kKernel], gates);
    if (with_taps) grad_signal = of_lines.reshape(signal.sizes());
    if (wanted[kKernel]) gradients[kKernel] = call.kernel_gradient(of_taps);
  }
  // Strict too, backwards in time: an output's gradient reaches no later input.
  if (signal_wanted && strict) grad_signal = filtered(call, grad_lines.flip(2), taps).flip(2);

  if (wanted[kInput]) gradients[kInput] = call.gated(grad_signal, call.pregate);
  if (wanted[kPregate]) gradients[kPregate] = grad_signal.mul(call.input);
  if (wanted[kPostgate])
    gradients[kPostgate] = filtered(call, lines, taps, grad_output).mul(grad_output);
  if (wanted[kSkip]) gradients[kSkip] = call.gated(signal, grad_result).sum(at::IntArrayRef{0, 2});
  return gradients;
}

}  // namespace halfwave::sequences
