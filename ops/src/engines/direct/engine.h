// The direct engine: torch's own convolution.
#pragma once

#include "kernels/direct/plan.h"
#include "ops/src/engines/engine.h"

namespace halfwave::direct {

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors);
GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask);
ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question);

// What torch's flags allow this job's fp32 operands to be rounded to, if anything.
std::optional<Format> operand_format(const Job& job);

}  // namespace halfwave::direct
