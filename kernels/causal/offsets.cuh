// Makes a caller's offsets safe, with no wait for the host. It is one warp.
#pragma once

#include "kernels/causal/shape.h"
#include "kernels/device/fragment.cuh"

namespace halfwave::causal {

// Each is raised to the highest before it.
HW_INLINE void make_offsets_safe(const OffsetsArguments& arguments) {
  constexpr int kInFlight = 8;
  int highest = 0;
  for (int first = lane(); first - lane() < arguments.count + 2; first += 32 * kInFlight) {
    int offsets[kInFlight];
    HW_UNROLL
    for (int i = 0; i < kInFlight; ++i) offsets[i] = arguments.clamped(first + 32 * i);
    HW_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      HW_UNROLL
      for (int distance = 1; distance < 32; distance *= 2)
        offsets[i] = greater(offsets[i], ptx::from_lane(greater(lane() - distance, 0), offsets[i]));
      if (first + 32 * i < arguments.count + 2)
        arguments.put(first + 32 * i, greater(offsets[i], highest));
      highest = greater(highest, ptx::from_lane(31, offsets[i]));
    }
  }
}

}  // namespace halfwave::causal
