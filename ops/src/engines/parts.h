// A filter in parts: see kernels/choose/parts.h.
#pragma once

#include "kernels/choose/parts.h"
#include "ops/src/engines/engine.h"

namespace halfwave::parts {

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors, Noises& noises);
GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask, Noises& noises);
ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question);

}  // namespace halfwave::parts
