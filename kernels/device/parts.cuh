// Values that one 16-bit operand cannot hold, as sums of parts that it can.
#pragma once

#include "kernels/device/ptx.cuh"

namespace halfwave {

// Each part is held this many times larger than the one before, so that the last bits of a tiny
// value do not underflow.
inline constexpr float kPartGain = 64;

// Takes the leading part off each of two values, and leaves the next to lead.
template <Scalar Operand>
HW_INLINE Word take_part(float& first, float& second) {
  const Word pair = ptx::pack<Operand>(first, second);
  float taken[2];
  ptx::unpack<Operand>(pair, taken[0], taken[1]);
  first = (first - taken[0]) * kPartGain;
  second = (second - taken[1]) * kPartGain;
  return pair;
}

// What the products of parts i and j are worth, for `order` = i + j up to 2.
HW_INLINE float weight_of(int order) {
  return order == 0 ? 1 : order == 1 ? 1 / kPartGain : 1 / (kPartGain * kPartGain);
}

}  // namespace halfwave
