// Launches a line kernel. It is compiled on first use, and the call never waits for the GPU.
#pragma once

#include "kernels/cuda/kernel.h"
#include "kernels/plan/line_schedule.h"

namespace halfwave::cuda {

void launch_line(const LineLaunch& launch, Queue queue);

}  // namespace halfwave::cuda
