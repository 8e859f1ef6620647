// From checked arguments to a plan, and from a plan to its engine.
#pragma once

#include "ops/src/conv/settings.h"
#include "ops/src/engines/engine.h"

namespace halfwave {

// The job that makes one result. Each of the three may have its own engine.
Job plan_job(const Settings& settings, const at::Tensor& input, const at::Tensor& weight,
             Role made = Role::kOutput);

// The operators' kernels, below autograd and autocast.
at::Tensor run_convolution(const Settings& settings, const at::Tensor& input,
                           const at::Tensor& weight, const OptionalTensor& bias);
Gradients run_convolution_backward(const Settings& settings, const at::Tensor& grad_output,
                                   const at::Tensor& input, const at::Tensor& weight,
                                   GradientMask mask);

}  // namespace halfwave
