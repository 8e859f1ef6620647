#pragma once

#include "kernels/cuda/kernel.h"
#include "kernels/plan/diagonal_shape.h"

namespace halfwave::cuda {

// Needs sm_80 or later. It compiles its kernel on first use, and never waits for the GPU.
void launch_diagonal(DiagonalShape shape, const DiagonalArguments& arguments, Queue queue);

}  // namespace halfwave::cuda
