// Rounding arrays to a narrower format on the CPU.
#pragma once

#include <cstdint>

#include "kernels/core/format.h"

namespace halfwave::cpu {

// `format` fits in the values' type.
void round_to(const float* values, float* rounded, int64_t count, Format format);
void round_to(const double* values, double* rounded, int64_t count, Format format);

}  // namespace halfwave::cpu
