// The output and the input's gradient of a convolution that must be causal to the bit. Another
// family makes the weight's gradient.
#pragma once

#include "kernels/causal/plan.h"
#include "ops/src/engines/engine.h"

namespace halfwave::causal {

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors, Noises& noises);
GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask, Noises& noises);
ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question);

// Which samples of a result are summed again, with all the taps. `source` is the input, or the
// output's gradient.
at::Tensor repaired_samples(const Job& job, const Plan& plan, Role made, const at::Tensor& source,
                            const at::Tensor& weight, const at::Tensor& bias);

}  // namespace halfwave::causal
