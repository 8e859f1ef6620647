// The fused and staged engines of a CPU.
#pragma once

#include "kernels/cpu/plan/plan.h"
#include "kernels/cpu/tensor.h"
#include "ops/src/engines/engine.h"

namespace halfwave::cpu {

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors, Noises& noises);
GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask, Noises& noises);
ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question);

// As the planner is to see this machine.
Device describe_host();
Threads torch_threads();

}  // namespace halfwave::cpu
