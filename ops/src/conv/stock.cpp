#include "ops/src/conv/functional.h"

#include <ATen/ops/conv1d.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/conv3d.h>
#include <ATen/ops/conv_transpose1d.h>
#include <ATen/ops/conv_transpose2d.h>
#include <ATen/ops/conv_transpose3d.h>
#include <ATen/ops/pad.h>
#include <halfwave/functional.h>

namespace halfwave {
namespace {

bool engines_read(const at::Tensor& tensor) {
  if (!tensor.defined()) return true;
  const at::ScalarType dtype = tensor.scalar_type();
  return tensor.layout() == at::kStrided && (dtype == at::kFloat || dtype == at::kBFloat16 ||
                                             dtype == at::kHalf || dtype == at::kDouble);
}

// That of torch.autograd.forward_ad. An autograd function in C++ cannot carry one.
bool has_tangent(const at::Tensor& tensor) {
  return tensor.defined() && tensor._fw_grad(0).defined() &&
         !tensor.key_set().has(c10::DispatchKey::FuncTorchGradWrapper);
}

}  // namespace

bool needs_stock(const NormalCall& call, bool transposed) {
  const auto& [input, weight, bias] = call.tensors();
  const bool is_default =
      call.settings().algorithm == "auto" && call.settings().precision == "auto";
  for (const at::Tensor* operand : {&input, &weight, &bias}) {
    if (engines_read(*operand) && !has_tangent(*operand)) continue;
    TORCH_CHECK(is_default || !has_tangent(*operand),
                "torch.autograd.forward_ad cannot follow a named algorithm or precision: use "
                "torch.func.jvp, or leave both at 'auto'");
    TORCH_CHECK_NOT_IMPLEMENTED(
        is_default,
        "a named algorithm or precision needs strided float64, float32, float16 or bfloat16 "
        "tensors, but got ",
        operand->scalar_type(), " with layout ", operand->layout());
    return true;
  }
  // With no items, torch takes sizes that are those of no convolution's gradient.
  if (!transposed || input.sym_size(0).maybe_as_int() != 0) return false;
  check_settings(call.settings().precision, call.settings().algorithm);
  return true;
}

at::Tensor stock_convolution(const NormalCall& call, bool transposed) {
  const Settings settings = call.settings();
  const auto& [input, weight, bias] = call.tensors();
  const int64_t rank = rank_of(weight);
  at::DimVector padding;
  at::DimVector ends;  // From the last axis to the first.
  bool pads_itself = settings.padding_mode == "zeros";
  for (int64_t axis = 0; axis < rank; ++axis) {
    padding.push_back(settings.padding[2 * axis]);
    ends.insert(ends.begin(), {padding.back(), settings.padding[2 * axis + 1]});
    pads_itself &= ends[0] == ends[1];
  }
  if (transposed) {
    constexpr std::array kFunctions{at::conv_transpose1d, at::conv_transpose2d,
                                    at::conv_transpose3d};
    return kFunctions[rank - 1](input, weight, bias, settings.stride, padding,
                                call.output_padding(), settings.groups, settings.dilation);
  }

  at::Tensor padded = input;
  if (!pads_itself) {
    padded =
        at::pad(input, ends, settings.padding_mode == "zeros" ? "constant" : settings.padding_mode);
    padding.assign(rank, 0);
  }
  using Function = at::Tensor (*)(const at::Tensor&, const at::Tensor&, const OptionalTensor&,
                                  at::IntArrayRef, at::IntArrayRef, at::IntArrayRef, int64_t);
  constexpr std::array<Function, 3> kFunctions{at::conv1d, at::conv2d, at::conv3d};
  return kFunctions[rank - 1](padded, weight, bias, settings.stride, padding, settings.dilation,
                              settings.groups);
}

}  // namespace halfwave
