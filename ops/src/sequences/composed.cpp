#include "ops/src/sequences/long_conv.h"

#include "ops/src/sequences/filtering.h"

namespace halfwave::sequences {

void composed_forward(const Call& call, at::Tensor& output) {
  const Filtering filtering(call, call.lines(call.gated(call.input, call.pregate)), call.taps());
  write_gated(output, filtering.forward(call.postgate), call.postgate);
}

void composed_backward(const Call& call, const at::Tensor& grad_output,
                       const PerOperand<at::Tensor>& gradients) {
  const auto wanted = [&](Operand operand) { return gradients[operand].defined(); };
  const bool of_signal = wanted(kInput) || wanted(kPregate);
  const bool convolves = of_signal || wanted(kKernel) || wanted(kPostgate);
  if (!convolves && !wanted(kSkip)) return;
  const at::Tensor signal = call.gated(call.input, call.pregate);
  const at::Tensor grad_result = call.gated(grad_output, call.postgate);
  if (wanted(kSkip))
    gradients[kSkip].copy_(call.gated(signal, grad_result).sum(at::IntArrayRef{0, 2}));
  if (!convolves) return;

  const Filtering filtering(call, call.lines(signal), call.taps());
  const std::array gates{call.pregate, wanted(kPregate) ? call.input : at::Tensor()};
  const auto [of_lines, of_taps] =
      filtering.backward(call.lines(grad_result), of_signal, wanted(kKernel), gates);
  if (wanted(kInput)) write_gated(gradients[kInput], of_lines, call.pregate);
  if (wanted(kPregate)) write_gated(gradients[kPregate], of_lines, call.input);
  if (wanted(kKernel)) gradients[kKernel].copy_(call.kernel_gradient(of_taps));
  if (wanted(kPostgate))
    write_gated(gradients[kPostgate], filtering.forward(grad_output), grad_output);
}

}  // namespace halfwave::sequences
