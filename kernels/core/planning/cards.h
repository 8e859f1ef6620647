// Cards by name, with their published figures.
#pragma once

#include <array>
#include <cmath>
#include <string_view>

#include "kernels/core/device.h"

namespace halfwave {

struct Card {
  std::string_view name;
  int architecture;
  int multiprocessors;
  int shared_kilobytes;  // Of a multiprocessor. CUDA keeps one for itself in each block.
  int gigabytes_a_second;
  int megahertz;
  int fp64_slowdown;

  [[nodiscard]] constexpr Device device() const {
    return {.gpu = true,
            .architecture = architecture,
            .multiprocessors = multiprocessors,
            .shared_bytes_per_block = (shared_kilobytes - 1) << 10,
            .shared_bytes_per_multiprocessor = shared_kilobytes << 10,
            .gigabytes_a_second = gigabytes_a_second,
            .megahertz = megahertz,
            .tensor_flops_a_cycle = tensor_flops_a_cycle(architecture, name.starts_with("rtx")),
            .fp64_slowdown = fp64_slowdown};
  }
};

inline constexpr std::array kCards{
    Card{"a100-40gb", 80, 108, 164, 1555, 1410, 2}, Card{"a100", 80, 108, 164, 2039, 1410, 2},
    Card{"l4", 89, 58, 100, 300, 2040, 64},         Card{"l40s", 89, 142, 100, 864, 2520, 64},
    Card{"rtx4090", 89, 128, 100, 1008, 2520, 64},  Card{"h100", 90, 132, 228, 3350, 1980, 2},
    Card{"h200", 90, 132, 228, 4800, 1980, 2},      Card{"b200", 100, 148, 228, 8000, 1965, 2},
    Card{"rtx5090", 120, 170, 100, 1792, 2407, 64}};

// Clocks differ a little from board to board. Plans do not follow them, so that a card's kernels
// can be compiled by its name, and all such cards give the same bits.
inline Device as_published(const Device& reported) {
  const auto is_near = [](int rate, int published) {
    return std::abs(rate - published) <= published / 10;
  };
  for (const Card& card : kCards) {
    if (card.architecture == reported.architecture &&
        card.multiprocessors == reported.multiprocessors &&
        is_near(reported.gigabytes_a_second, card.gigabytes_a_second) &&
        is_near(reported.megahertz, card.megahertz))
      return card.device();
  }
  return reported;
}

}  // namespace halfwave
