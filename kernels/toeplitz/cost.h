// How long a launch of the Toeplitz kernels takes.
#pragma once

#include "kernels/toeplitz/plan.h"

namespace halfwave::toeplitz {

// Of one batch, for one tap in depth and one pair of parts.
double mma_count(const ToeplitzShape& shape);

// With the transposes, if the launch is not in the problem's layout.
double seconds_of(const Problem& problem, const Device& device, const Launch& launch);

}  // namespace halfwave::toeplitz
