#include "ops/src/sequences/filtering.h"

#include "ops/src/conv/convolution.h"
#include "ops/src/error/norms.h"
#include "ops/src/formats.h"

namespace halfwave::sequences {

Filtering::Filtering(const Call& call, const at::Tensor& lines, const at::Tensor& taps)
    : input_(lines.to(taps.scalar_type())),
      weight_(taps.unsqueeze(1).flip(2)),  // The operator correlates.
      padding_{taps.size(1) - 1 - call.taps_ahead(), call.taps_ahead()},
      padding_mode_(call.mode == Mode::kCircular ? "circular" : "zeros"),
      precision_(spell_auto(call.precision, kAutoForSequences)),
      algorithm_(call.algorithm) {
  if (call.input.element_size() > 2) return;
  // The operator sees fp32 tensors, so that the result is rounded to 16 bits only once. This makes
  // it do what it would for the caller's own.
  if (algorithm_ == "direct" || algorithm_ == "toeplitz") {
    if (precision_ == format_of(call.input).name()) precision_ = kAutoForSequences;
  } else if (call.precision == "auto") {
    precision_ = kAutoForWidenedSequences;
    if (algorithm_ == "auto" && !input_.is_cpu()) algorithm_ = "fft";
  }
}

Settings Filtering::settings() const {
  static constexpr std::array<int64_t, 1> kOne{1};
  return {kOne, padding_, kOne, weight_.size(0), padding_mode_, precision_, algorithm_};
}

void Filtering::check_engine() const { plan_of(settings(), input_, weight_); }

std::vector<at::Tensor> Filtering::as_lines(at::TensorList gates) const {
  std::vector<at::Tensor> lines;
  for (const at::Tensor& gate : gates) {
    if (gate.defined() && precision_.starts_with("auto"))
      lines.push_back(gate.to(input_.scalar_type()).reshape(input_.sizes()));
  }
  return lines;
}

at::Tensor Filtering::forward(at::TensorList gates) const {
  const ForwardTensors tensors{input_, weight_, {}};
  return Convolution(settings(), tensors).run(tensors, {as_lines(gates)});
}

std::array<at::Tensor, 2> Filtering::backward(const at::Tensor& grad_output, bool lines, bool taps,
                                              at::TensorList gates) const {
  if (!lines && !taps) return {};
  const at::Tensor gradient = grad_output.to(input_.scalar_type());
  const auto [grad_input, grad_weight, grad_bias] = convolution_gradients(
      settings(), {gradient, input_, weight_}, {lines, taps, false}, {as_lines(gates)});
  return {grad_input, taps ? grad_weight.squeeze(1).flip(1) : at::Tensor()};
}

ErrorNorms Filtering::error_bound(const at::Tensor& grad_output) const {
  return error_norms(ErrorKind::kBound, settings(), {input_, weight_, {}},
                     grad_output.defined() ? grad_output.to(input_.scalar_type()) : grad_output);
}

}  // namespace halfwave::sequences
