// Fits the line kernels to a multiprocessor: how many warps, and what they keep in registers.
#pragma once

#include <optional>

#include "kernels/plan/line_plan.h"
#include "kernels/plan/line_shape.h"

namespace halfwave {

// Fills in `teams`, `blocks_per_multiprocessor` and `held`. Nothing if it does not fit.
std::optional<LineShape> arrange(LineShape shape, const Device& device);
LinePassShape arrange(LinePassShape shape, const Device& device);

// Whether every pass has kernels that fit, with each gradient in one of its own if need be.
bool rows_fit(const LineRadices& radices, Scalar operand, const Device& device);
bool pass_fits(int radix, Scalar operand, const Device& device);

}  // namespace halfwave
