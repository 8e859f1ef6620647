// The arguments that both operators take after their tensors, and the way to call them.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <optional>
#include <string_view>
#include <tuple>

namespace halfwave {

// Views of the caller's arguments. Each list has an entry for each spatial axis.
struct Settings {
  at::IntArrayRef stride;
  at::IntArrayRef padding;  // Before and after, for each axis in turn.
  at::IntArrayRef dilation;
  int64_t groups;
  std::string_view padding_mode;
  std::string_view precision;
  std::string_view algorithm;
};

using OptionalTensor = std::optional<at::Tensor>;
// Both are in the order input, weight, bias.
using GradientMask = std::array<bool, 3>;
using Gradients = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

inline OptionalTensor if_defined(const at::Tensor& tensor) {
  return tensor.defined() ? OptionalTensor(tensor) : std::nullopt;
}

// Gives a kernel that takes Settings the flat signature of its schema.
template <auto Kernel>
struct Flat;

template <class Result, class... Leading, Result (*Kernel)(const Settings&, Leading...)>
struct Flat<Kernel> {
  static Result call(Leading... leading, at::IntArrayRef stride, at::IntArrayRef padding,
                     at::IntArrayRef dilation, int64_t groups, std::string_view padding_mode,
                     std::string_view precision, std::string_view algorithm) {
    return Kernel({stride, padding, dilation, groups, padding_mode, precision, algorithm},
                  leading...);
  }
};

// These go through the dispatcher, so autocast, autograd and tracing see them.
at::Tensor dispatch_convolution(const Settings& settings, const at::Tensor& input,
                                const at::Tensor& weight, const OptionalTensor& bias);
Gradients dispatch_convolution_backward(const Settings& settings, const at::Tensor& grad_output,
                                        const at::Tensor& input, const at::Tensor& weight,
                                        GradientMask mask, const at::Tensor& addend = {});

}  // namespace halfwave
