// The staged engine for large filters: see kernels/passes.
#pragma once

#include "kernels/passes/plan.h"
#include "ops/src/engines/engine.h"

namespace halfwave::passes {

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors, Noises& noises);
GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask, Noises& noises);
ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question);

// Writes the result `made` again, for the groups of items that `wanted` names: see Tensors.
void stand_in(const Job& job, const Plan& plan, Role made, const PerResult<at::Tensor>& tensors,
              const at::Tensor& bias, const at::Tensor& wanted);

}  // namespace halfwave::passes
