// The estimated time of torch's own convolution on a CPU.
#pragma once

#include "kernels/choose/candidates.h"
#include "kernels/direct/model.h"

namespace halfwave {

inline constexpr int kFittedLanes = 8;

// The terms are the call, the changes of layout, the arithmetic, and the unfolding.
DirectTraits cpu_direct_traits(const Task& task);

PerResult<double> cpu_direct_seconds(const Task& task);

}  // namespace halfwave
