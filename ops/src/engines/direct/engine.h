// The direct engine: torch's own convolution.
#pragma once

#include "kernels/direct/plan.h"
#include "ops/src/engines/engine.h"

namespace halfwave::direct {

// cuDNN's Winograd and FFT algorithms mix later samples into an output, and cannot be turned off.
bool avoids_cudnn(const Job& job);

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors, Noises& noises);
GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask, Noises& noises);
ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question);

}  // namespace halfwave::direct
