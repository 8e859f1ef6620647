// The estimated time of torch's own convolution on a GPU.
#pragma once

#include "kernels/plan/direct_model.h"
#include "kernels/plan/offers.h"

namespace halfwave {

// The terms are the launch, the traffic, the arithmetic, and one thread's chain of sums.
DirectTraits gpu_direct_traits(const Task& task);

PerResult<double> gpu_direct_seconds(const Task& task);

}  // namespace halfwave
