// The engines that are made of ATen's operators, and differ only in their Transform.
#pragma once

#include "kernels/spectral/plan.h"
#include "ops/src/engines/engine.h"

namespace halfwave::spectral {

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors);
GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask);
ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question);

}  // namespace halfwave::spectral
