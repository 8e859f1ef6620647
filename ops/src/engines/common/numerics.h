// Exact steps on tensors, for the engines that are made of ATen's operators.
#pragma once

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>

#include "kernels/core/tables.h"

namespace halfwave {

// Values, and the power of two that they are scaled by. Scales are multiplied in fp64, where that
// cannot overflow.
struct Scaled {
  at::Tensor values;
  at::Tensor scale;
};

// The largest power of two that is at most `magnitudes`, and at least `floor`. NaN and infinity
// give `floor`: their own plane is lost under any scale, and must not take its neighbours along.
at::Tensor power_of_two_below(const at::Tensor& magnitudes, double floor);

// The largest magnitudes of real values, with no copy of them.
at::Tensor peaks_of(const at::Tensor& values, at::IntArrayRef dims, bool keepdim = false);

// Of real [items, values]: for each item, a power of two just below its peak.
at::Tensor units_of(const at::Tensor& values);

// Rounds each item of those under a scale of its own, which puts its peak high in the format's
// range.
at::Tensor round_under_scale(const at::Tensor& values, Format format);

// What torch's flags let this operation round its fp32 operands to, if anything.
std::optional<Format> reduced_format(at::Device device, at::Float32Op operation);

// A matrix product that ignores the flags by which torch may lower fp32's precision.
at::Tensor exact_matmul(const at::Tensor& a, const at::Tensor& b);

// A copy in fp64, on the CPU.
at::Tensor to_tensor(const Matrix& matrix);

}  // namespace halfwave
