#pragma once

#include <halfwave/functional.h>

namespace halfwave::training {

/// conv1d or conv2d, as the weight's rank says.
inline at::Tensor conv_of_rank(const at::Tensor& input, const at::Tensor& weight,
                               const ConvFuncOptions& options) {
  return weight.dim() == 3 ? conv1d(input, weight, options) : conv2d(input, weight, options);
}

}  // namespace halfwave::training
