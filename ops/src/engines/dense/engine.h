// The engines for a job with a DensePlan.
#pragma once

#include "ops/src/engines/engine.h"

namespace halfwave {

at::Tensor dense_forward(const Job& job, const ForwardTensors& tensors);
GradientList dense_backward(const Job& job, const BackwardTensors& tensors, GradientMask mask);

at::Tensor simulated_dense_forward(const Job& job, const ForwardTensors& tensors);
GradientList simulated_dense_backward(const Job& job, const BackwardTensors& tensors,
                                      GradientMask mask);

// Over the items and the spatial axes.
inline at::Tensor bias_gradient(const at::Tensor& grad_output) {
  at::DimVector axes{0};
  for (int64_t axis = 2; axis < grad_output.dim(); ++axis) axes.push_back(axis);
  return grad_output.sum(axes);
}

}  // namespace halfwave
