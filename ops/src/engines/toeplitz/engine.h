// The toeplitz engine of a GPU: depthwise direct sums on tensor cores.
#pragma once

#include "kernels/toeplitz/plan.h"
#include "ops/src/engines/engine.h"

namespace halfwave::toeplitz {

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors, Noises& noises);
GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask, Noises& noises);
ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question);

}  // namespace halfwave::toeplitz
