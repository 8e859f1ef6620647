// The estimated time of torch's own convolution on a GPU.
#pragma once

#include "kernels/choose/candidates.h"
#include "kernels/direct/model.h"

namespace halfwave {

// The terms are the launch, the traffic, the arithmetic, and one thread's chain of sums.
DirectTraits gpu_direct_traits(const Task& task);

PerResult<double> gpu_direct_seconds(const Task& task);

}  // namespace halfwave
