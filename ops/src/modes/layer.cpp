// spectral_conv and its bound, for C++ and as operators.
#include "ops/src/modes/layer.h"

#include <ATen/ops/randn.h>
#include <ATen/ops/view_as_real.h>
#include <halfwave/spectral_conv.h>

#include <cmath>

#include "ops/src/error/bound_operator.h"
#include "ops/src/fft/route.h"
#include "ops/src/formats.h"
#include "ops/src/modes/operators.h"
#include "ops/src/modes/transform.h"
#include "ops/src/tracking.h"

namespace halfwave {
namespace modes {

Layer::Layer(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
             std::string_view precision)
    : input(input),
      weight(weight),
      bias(bias && bias->defined() ? bias : std::nullopt),
      precision(precision),
      depthwise(weight.dim() + 1 == input.dim()) {
  const int64_t rank = input.dim() - 2;
  TORCH_CHECK_VALUE(
      rank >= 1 && rank <= 3,
      "input must be [batch, channels, ...] with 1 to 3 more axes, but has the sizes ",
      input.sym_sizes());
  format_of(input);
  fft::checked_precision(precision);
  TORCH_CHECK_VALUE(weight.is_complex(), "weight must be complex, but is ", weight.scalar_type(),
                    ". torch.view_as_complex takes a last axis of real and imaginary parts");
  TORCH_CHECK_VALUE(
      (depthwise || weight.dim() == input.dim()) && weight.sym_size(0) == input.sym_size(1),
      "for an input of the sizes ", input.sym_sizes(), ", weight must be [", input.sym_size(1),
      ", out, *modes] or [", input.sym_size(1), ", *modes] with ", rank,
      rank == 1 ? " number" : " numbers", " of modes, but is ", weight.sym_sizes());
  TORCH_CHECK_VALUE(weight.device() == input.device(), "weight must be on input's device ",
                    input.device(), ", but is on ", weight.device());
  if (this->bias) {
    TORCH_CHECK_VALUE(bias->dim() == 1 && bias->sym_size(0) == outputs() &&
                          bias->is_floating_point() && bias->device() == input.device(),
                      "bias must be real [", outputs(), "] on ", input.device(), ", but is ",
                      bias->scalar_type(), " ", bias->sym_sizes(), " on ", bias->device());
  }
  for (int64_t axis = -rank; axis < 0; ++axis) {
    TORCH_CHECK_VALUE(input.sym_size(axis) > 0,
                      "a transformed axis must not be empty, but input has the sizes ",
                      input.sym_sizes());
    TORCH_CHECK_VALUE(weight.sym_size(axis) > 0,
                      "each axis must keep at least one mode, but weight has the sizes ",
                      weight.sym_sizes());
    const c10::SymInt most = axis == -1 ? input.sym_size(axis) / 2 + 1 : input.sym_size(axis);
    const c10::SymInt count = weight.sym_size(axis) <= most ? weight.sym_size(axis) : most;
    kept.push_back(count.guard_int(__FILE__, __LINE__));
  }
}

at::Tensor Layer::filters(at::ScalarType dtype) const {
  at::Tensor parts = at::view_as_real(weight.resolve_conj());
  for (size_t axis = 0; axis < kept.size(); ++axis) {
    const auto dim = static_cast<int64_t>(axis) + (depthwise ? 1 : 2);
    const c10::SymInt all = weight.sym_size(dim);
    if (all == kept[axis]) continue;
    parts = parts.narrow_symint(dim, axis + 1 == kept.size() ? 0 : all / 2 - kept[axis] / 2,
                                kept[axis]);
  }
  parts = parts.flatten(depthwise ? 1 : 2, -2).to(dtype).unsqueeze(1);
  return depthwise ? parts.unsqueeze(0) : parts;
}

at::Tensor Layer::in_groups(const at::Tensor& modes) const {
  return modes.flatten(2, -2).unsqueeze(depthwise ? 2 : 1);
}

at::Tensor Layer::output() const {
  const at::ScalarType dtype = modes_dtype(input.scalar_type());
  const at::Tensor modes = dispatch_analysis(input, kept, /*weighted=*/true, precision);
  const at::Tensor mixed = dispatch_mix(in_groups(modes), filters(dtype), false, false);
  return dispatch_synthesis(
      mixed.flatten(1, 2).unflatten(2, kept), bias ? OptionalTensor(bias->to(dtype)) : std::nullopt,
      input.sym_sizes().slice(2), input.scalar_type(), /*weighted=*/false, precision);
}

namespace {

at::Tensor convolve(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                    std::string_view precision) {
  return Layer(autocast_operand(input), weight, bias, precision).output();
}

std::tuple<at::Tensor, OptionalTensor, OptionalTensor> bound(const at::Tensor& input,
                                                             const at::Tensor& weight,
                                                             const OptionalTensor& bias,
                                                             std::string_view precision,
                                                             const OptionalTensor& grad_output) {
  const at::NoGradGuard no_grad;
  const Layer layer(autocast_operand(input), weight, bias, precision);
  const EngineScope scope(input.device());
  const ErrorNorms norms = error_bound(layer, input, grad_output.value_or(at::Tensor()));
  if (!norms.grad_input.defined()) return {norms.output, std::nullopt, std::nullopt};
  return {norms.output, norms.grad_input, norms.grad_weight};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(halfwave, library) {
  const std::string arguments = "(Tensor input, Tensor weight, Tensor? bias, str precision";
  library.def(("spectral_conv" + arguments + ") -> Tensor").c_str(), TORCH_FN(convolve),
              {at::Tag::pt2_compliant_tag});
  define_bound<bound>(library,
                      "spectral_conv_error_bound" + arguments +
                          ", Tensor? grad_output) -> (Tensor, Tensor?, Tensor?)",
                      /*autocast=*/true);
  library.def(
      "_spectral_conv_weight(int in_channels, int out_channels, int[] modes, bool depthwise) -> "
      "Tensor",
      TORCH_FN(spectral_conv_weight));
}

}  // namespace modes

at::Tensor spectral_conv(const at::Tensor& input, const at::Tensor& weight,
                         const SpectralConvFuncOptions& options) {
  return modes::convolve(input, weight, options.bias(), options.precision());
}

ErrorNorms spectral_conv_error_bound(const at::Tensor& input, const at::Tensor& weight,
                                     const SpectralConvFuncOptions& options,
                                     const at::Tensor& grad_output) {
  const auto [output, grad_input, grad_weight] =
      modes::bound(input, weight, options.bias(), options.precision(), grad_output);
  return {output, grad_input.value_or(at::Tensor()), grad_weight.value_or(at::Tensor())};
}

at::Tensor spectral_conv_weight(int64_t in_channels, int64_t out_channels, at::IntArrayRef modes,
                                bool depthwise) {
  TORCH_CHECK_VALUE(in_channels > 0 && out_channels > 0,
                    "in_channels and out_channels must be positive, but are ", in_channels, " and ",
                    out_channels);
  TORCH_CHECK_VALUE(!depthwise || in_channels == out_channels,
                    "a depthwise layer must have as many out_channels as in_channels, but has ",
                    out_channels, " and ", in_channels);
  TORCH_CHECK_VALUE(std::ranges::all_of(modes, [](int64_t count) { return count > 0; }),
                    "modes must be positive, but are ", modes);
  at::DimVector sizes{in_channels};
  if (!depthwise) sizes.push_back(out_channels);
  sizes.append(modes.begin(), modes.end());
  return at::randn(sizes, at::kComplexFloat).div_(std::sqrt(depthwise ? 1 : in_channels));
}

}  // namespace halfwave
