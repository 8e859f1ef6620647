// The dense kernels' scales, as powers of two in float64: true values are scaled ones times these.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/dense/plan.h"

namespace halfwave {

// [items, groups], of an input or of an output's gradient.
at::Tensor signal_units(const at::Tensor& signal, int64_t groups, const DensePass& pass);
// For the filter's gradient: the input's, raised until each product with the signal's is the same.
at::Tensor balanced_units(const at::Tensor& input_units, const at::Tensor& signal_units);
// [groups, channels that the pass makes].
at::Tensor filter_units(const at::Tensor& weight, int64_t groups, const DensePass& pass);

}  // namespace halfwave
