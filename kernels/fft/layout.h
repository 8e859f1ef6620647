// Fits one pass of an FFT to the chip, and estimates its time.
#pragma once

#include <optional>

#include "kernels/core/device.h"
#include "kernels/fft/shape.h"

namespace halfwave {

// Given the radices, `later`, `inner` and the types, chooses the quickest block. Gives nothing if
// the pass is too large for the device.
std::optional<FftPass> arrange_fft_pass(FftPass pass, const Device& device);

// Pads shared memory, and orders each lane's points, for the fewest bank conflicts.
void avoid_bank_conflicts(FftPass& pass, const Device& device);

// An arranged pass's milliseconds for 2^26 points. The constants are fitted to about 300 timings on
// an H200.
double fft_pass_cost(const FftPass& pass);

}  // namespace halfwave
