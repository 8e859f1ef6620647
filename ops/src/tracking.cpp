#include "ops/src/tracking.h"

#define AT_PER_OPERATOR_HEADERS  // Or the next header includes every operator.
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include "ops/src/conv/settings.h"

namespace halfwave {
namespace {

at::Tensor convolution(const Settings& settings, const at::Tensor& input, const at::Tensor& weight,
                       const OptionalTensor& bias) {
  const at::Tensor cast_input = autocast_operand(input);
  const at::Tensor cast_weight = autocast_operand(weight);
  const OptionalTensor cast_bias = bias ? OptionalTensor(autocast_operand(*bias)) : std::nullopt;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return dispatch_convolution(settings, cast_input, cast_weight, cast_bias);
}

}  // namespace

at::Tensor autocast_operand(const at::Tensor& tensor) {
  if (!tensor.defined() || !(tensor.is_cpu() || tensor.is_cuda())) return tensor;
  const at::DeviceType device = tensor.device().type();
  if (!at::autocast::is_autocast_enabled(device)) return tensor;
  return at::autocast::cached_cast(at::autocast::get_autocast_dtype(device), tensor, device);
}

at::Tensor autocast_coefficients(const at::Tensor& tensor) {
  return tensor.defined() && tensor.scalar_type() == at::kFloat ? tensor : autocast_operand(tensor);
}

TORCH_LIBRARY_IMPL(halfwave, AutocastCPU, library) {
  library.impl("convolution", TORCH_FN(Flat<convolution>::call));
}

TORCH_LIBRARY_IMPL(halfwave, AutocastCUDA, library) {
  library.impl("convolution", TORCH_FN(Flat<convolution>::call));
}

bool is_plain(const at::Tensor& tensor) {
  return (tensor.is_cpu() || tensor.is_cuda()) && !at::isTensorSubclassLike(tensor);
}

}  // namespace halfwave
