// The fused and staged engines on a CPU.
#pragma once

#include "ops/src/engines/engine.h"

namespace halfwave {

// With the widest vectors that torch uses, which ATEN_CPU_CAPABILITY can narrow.
Device describe_cpu();

at::Tensor cpu_forward(const Job& job, const ForwardTensors& tensors);
GradientList cpu_backward(const Job& job, const BackwardTensors& tensors, GradientMask mask);

}  // namespace halfwave
