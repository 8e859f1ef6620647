#pragma once

#include "kernels/fft/shape.h"

namespace halfwave {

// An arranged pass's milliseconds for 2^26 points. The constants are fitted to about 300 timings on
// an H200.
double fft_pass_cost(const FftPass& pass);

}  // namespace halfwave
