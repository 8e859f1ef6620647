// The fused and staged engines of a CPU.
#pragma once

#include "kernels/cpu/plan/plan.h"
#include "ops/src/engines/engine.h"

namespace halfwave::cpu {

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors);
GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask);
ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question);

// As the planner is to see this machine.
Device describe_host();

}  // namespace halfwave::cpu
