#pragma once

#include <string>

#include "kernels/core/kernel_call.h"
#include "kernels/fft/shape.h"

namespace halfwave {

// Defines `halfwave_kernel`, which takes FftArguments. Its tables are part of its source.
std::string fft_source(const FftPass& pass);

KernelCall fft_call(const FftPass& pass, int64_t items);

}  // namespace halfwave
