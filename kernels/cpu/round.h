// Rounding arrays to a narrower format on the CPU.
#pragma once

#include <cstdint>

#include "kernels/plan/format.h"

namespace halfwave::cpu {

// Real is float or double, and `format` fits in it.
template <class Real>
void round_to(const Real* values, Real* rounded, int64_t count, Format format);

}  // namespace halfwave::cpu
