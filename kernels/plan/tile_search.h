// Chooses the tiles of the fused kernel.
#pragma once

#include <optional>

#include "kernels/plan/plan.h"

namespace halfwave {

// The fastest tiles that fit the card, if any do, for a depthwise problem of two or three axes.
std::optional<Tilings> plan_tiles(const Problem& problem, Format precision, const Device& device);

}  // namespace halfwave
