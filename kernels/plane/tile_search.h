// Chooses the tiles of the fused kernel.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "kernels/plane/arrangement.h"

namespace halfwave {

// In values, times the dilation down: the kernel counts the bytes of a few rows in 32 bits.
inline constexpr int64_t kLongestRow = int64_t{1} << 26;

// Why no tiles can serve the problem on any card, or nothing if some may.
std::string_view tiling_unsupported_reason(const Problem& problem);

// The tilings that are worth a thought, whether or not they fit a card.
std::vector<Tiling> candidate_tilings(const Problem& problem, bool backward);

// The fastest tiles that fit the card, if any do.
std::optional<Tilings> plan_tiles(const Problem& problem, Format precision, const Device& device);

}  // namespace halfwave
