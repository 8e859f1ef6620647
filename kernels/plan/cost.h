// The rough model by which algorithm="auto" chooses between direct convolution and an FFT engine.
#pragma once

#include "kernels/plan/plan.h"

namespace halfwave {

// No FFT engine is expected to take less.
double least_fft_seconds(const Problem& problem, const Device& device);

// Seconds for one pass. Only comparisons between engines mean anything.
double estimated_seconds(const Problem& problem, const Plan& plan, const Device& device);

}  // namespace halfwave
