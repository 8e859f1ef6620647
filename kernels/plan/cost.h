// The rough model by which algorithm="auto" chooses between direct convolution and an FFT engine.
#pragma once

#include "kernels/plan/plan.h"

namespace halfwave {

// Seconds for the forward pass. Only comparisons between engines mean anything.
double estimated_seconds(const Problem& problem, const Plan& plan, const Device& device);

}  // namespace halfwave
