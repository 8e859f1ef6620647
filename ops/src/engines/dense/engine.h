// The staged engine of a GPU, for dense and grouped layers.
#pragma once

#include "kernels/dense/plan.h"
#include "ops/src/engines/engine.h"

namespace halfwave::dense {

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors);
GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask);
ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question);

// The simulated engine, which the first two call where the job is for it.
at::Tensor simulate_forward(const Job& job, const Plan& plan, const ForwardTensors& tensors);
GradientList simulate_backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                               GradientMask mask);

}  // namespace halfwave::dense
