// Fits the line kernels to a multiprocessor: how many warps, and what they keep in registers.
#pragma once

#include <optional>

#include "kernels/line/plan.h"
#include "kernels/line/shape.h"

namespace halfwave {

// Fills in `warp_groups` and what follows it. Nothing if it does not fit. Where a channel transpose
// does not, its lines are no longer `channels_last`.
std::optional<LineShape> arrange(LineShape shape, const Device& device);
LinePassShape arrange(LinePassShape shape, const Device& device);

// Whether every pass has kernels that fit, with each gradient in one of its own if need be.
bool rows_fit(const LineRadices& radices, Scalar operand, const Device& device);
bool pass_fits(const line::Plan& plan, const Device& device);

}  // namespace halfwave
