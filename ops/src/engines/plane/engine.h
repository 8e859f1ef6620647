// The fused engine of a GPU, for images and volumes.
#pragma once

#include "kernels/plane/plan.h"
#include "ops/src/engines/engine.h"

namespace halfwave::plane {

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors, Noises& noises);
GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask, Noises& noises);
ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question);

}  // namespace halfwave::plane
