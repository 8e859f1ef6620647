// The CUDA source of the plane kernels.
#pragma once

#include <string>

#include "kernels/plane/arrangement.h"

namespace halfwave {

// The kernel is `halfwave_kernel(PlaneArguments)`. Its tables are part of its source, so they live
// as long as its code: there is nothing to upload, to wait for, or to free under a captured graph.
std::string plane_source(const PlaneKernel& kernel);

// The kernel is `halfwave_kernel(SumArguments)`.
std::string sum_source();

}  // namespace halfwave
