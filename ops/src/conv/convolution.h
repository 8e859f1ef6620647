// From checked arguments to a plan, and from a plan to its engine.
#pragma once

#include "ops/src/conv/geometry.h"
#include "ops/src/conv/selection.h"

namespace halfwave {

// A call of the forward operator that has passed its checks.
struct Convolution {
  Convolution(const Settings& settings, const ForwardTensors& tensors);

  // With the tensors that it was made from. Autograd and autocast see nothing of it.
  [[nodiscard]] at::Tensor run(const ForwardTensors& tensors, Checking checking = {}) const;

  ResultShape output;
  Selection selection;
};

// The plan that makes one result. Each of the three may have its own engine.
Plan plan_of(const Settings& settings, const at::Tensor& input, const at::Tensor& weight,
             Role made = Role::kOutput);

// The operators' kernels, below autograd and autocast.
at::Tensor run_convolution(const Settings& settings, const at::Tensor& input,
                           const at::Tensor& weight, const OptionalTensor& bias);
Gradients run_convolution_backward(const Settings& settings, const at::Tensor& grad_output,
                                   const at::Tensor& input, const at::Tensor& weight,
                                   const OptionalTensor& addend, GradientMask mask);
Gradients convolution_gradients(const Settings& settings, const BackwardTensors& tensors,
                                GradientMask mask, Checking checking);

}  // namespace halfwave
