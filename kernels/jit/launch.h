// The launchers. Each compiles its kernel on first use, and never waits for the GPU.
#pragma once

#include "kernels/core/kernel_call.h"
#include "kernels/jit/kernel.h"
#include "kernels/plane/arrangement.h"

namespace halfwave::cuda {

// Throws KernelError, as the launchers do.
const Kernel& load(const KernelCall& call, int device);

void launch(const KernelCall& call, const void* argument, Queue queue);
void launch_plane(const PlaneLaunch& launch, const PlaneArguments& arguments, Queue queue);
void sum_slices(const SumArguments& arguments, Queue queue);

}  // namespace halfwave::cuda
