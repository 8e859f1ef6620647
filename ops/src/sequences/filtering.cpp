#include "ops/src/sequences/filtering.h"

#include "ops/src/conv/convolution.h"
#include "ops/src/error/norms.h"
#include "ops/src/formats.h"
#include "ops/src/tracking.h"

namespace halfwave::sequences {

at::Tensor partition_taps(const at::Tensor& taps, int64_t size, int64_t count) {
  return with_length(taps, (count + 1) * size).slice(1, 1).unfold(1, 2 * size - 1, size);
}

Filtering Filtering::whole(const Call& call, const at::Tensor& lines, const at::Tensor& taps) {
  return {call,
          lines,
          taps.unsqueeze(1),
          {taps.size(1) - 1, 0},
          call.mode == Mode::kCircular ? "circular" : "zeros",
          call.algorithm};
}

Filtering Filtering::past(const Call& call, const at::Tensor& blocks, const at::Tensor& taps) {
  const int64_t reach = blocks.size(2) - 1;
  // The blocks are items, and it is the FFT engines that promise to keep items' bits apart.
  return {call,           blocks,  taps,
          {reach, reach}, "zeros", call.algorithm == "auto" ? "fft" : call.algorithm};
}

Filtering::Filtering(const Call& call, const at::Tensor& input, const at::Tensor& taps,
                     std::array<int64_t, 2> padding, std::string_view padding_mode,
                     std::string_view algorithm)
    : input_(input.to(taps.scalar_type())),
      weight_(taps.flip(2)),  // The operator correlates.
      padding_(padding),
      padding_mode_(padding_mode),
      precision_(spell_auto(call.precision, kAutoForSequences)),
      algorithm_(algorithm) {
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

std::vector<at::Tensor> Filtering::gates_to_check(at::TensorList gates,
                                                  const at::Tensor& grad_output) const {
  const auto is_bare = [](const at::Tensor& tensor) {
    return !tensor.defined() || (is_plain(tensor) && !is_tracked(tensor));
  };
  std::vector<at::Tensor> lines;
  if (!precision_.starts_with("auto") || !is_bare(input_) || !is_bare(weight_) ||
      !is_bare(grad_output))
    return lines;
  for (const at::Tensor& gate : gates) {
    if (gate.defined() && is_bare(gate))
      lines.push_back(gate.to(input_.scalar_type()).reshape(input_.sizes()));
  }
  return lines;
}

at::Tensor Filtering::forward(at::TensorList gates) const {
  const std::vector<at::Tensor> checked = gates_to_check(gates);
  if (checked.empty()) return dispatch_convolution(settings(), input_, weight_, std::nullopt);
  const ForwardTensors tensors{input_, weight_, {}};
  return Convolution(settings(), tensors).run(tensors, {checked});
}

std::array<at::Tensor, 2> Filtering::backward(const at::Tensor& grad_output, bool lines, bool taps,
                                              at::TensorList gates) const {
  if (!lines && !taps) return {};
  const at::Tensor gradient = grad_output.to(input_.scalar_type());
  const std::vector<at::Tensor> checked = gates_to_check(gates, gradient);
  const GradientMask mask{lines, taps, false};
  const auto [grad_input, grad_weight, grad_bias] =
      checked.empty()
          ? dispatch_convolution_backward(settings(), gradient, input_, weight_, mask)
          : convolution_gradients(settings(), {gradient, input_, weight_}, mask, {checked});
  return {grad_input, taps ? grad_weight.squeeze(1).flip(1) : at::Tensor()};
}

ErrorNorms Filtering::error_bound(const at::Tensor& grad_output) const {
  return error_norms(ErrorKind::kBound, settings(), {input_, weight_, {}},
                     grad_output.defined() ? grad_output.to(input_.scalar_type()) : grad_output);
}

}  // namespace halfwave::sequences
