// Checks a convolution's tensors and infers its results. Sizes may be symbolic.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/plan/problem.h"
#include "ops/src/settings.h"

namespace halfwave {

struct ResultShape {
  c10::SymDimVector sizes;
  at::MemoryFormat layout = at::MemoryFormat::Contiguous;

  [[nodiscard]] bool is_transposed_line() const {
    return sizes.size() == 3 && layout == at::MemoryFormat::ChannelsLast;
  }
  // An uninitialised result with the dtype and device of `other`.
  [[nodiscard]] at::Tensor empty_like(const at::Tensor& other) const;
  // An engine's result, with the very strides that shape inference promises.
  [[nodiscard]] at::Tensor conform(const at::Tensor& result) const;
};

// Both throw what torch's convolution would for a wrong argument.
ResultShape output_shape(const Settings& settings, const at::Tensor& input,
                         const at::Tensor& weight, const OptionalTensor& bias);
std::array<ResultShape, 3> gradient_shapes(const Settings& settings, const at::Tensor& grad_output,
                                           const at::Tensor& input, const at::Tensor& weight);

// The normal form of a convolution that has passed its checks.
Problem make_problem(const Settings& settings, const at::Tensor& input, const at::Tensor& weight);

}  // namespace halfwave
