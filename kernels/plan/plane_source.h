// The CUDA source of one plane kernel.
#pragma once

#include <string>

#include "kernels/plan/plane_plan.h"

namespace halfwave {

// The kernel is `halfwave_kernel(PlaneArguments)`. Its tables are part of its source, so they live
// as long as its code: there is nothing to upload, to wait for, or to free under a captured graph.
std::string plane_source(const PlaneKernel& kernel);

}  // namespace halfwave
