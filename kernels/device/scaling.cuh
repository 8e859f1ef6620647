// Scales that are powers of two, kept as exponents so that their products cannot overflow.
#pragma once

#include "kernels/device/ptx.cuh"

namespace halfwave {

// Saturates outside fp32's normal range.
HW_INLINE float power_of_two(int exponent) {
  return __builtin_bit_cast(float, (lesser(greater(exponent, -126), 127) + 127) << 23);
}

template <class Real>
HW_INLINE Real power_of_two_as(int exponent) {
  if constexpr (sizeof(Real) == 4) {
    return power_of_two(exponent);
  } else {
    return __builtin_bit_cast(double, 1ULL * (lesser(greater(exponent, -1022), 1023) + 1023) << 52);
  }
}

inline constexpr int kLeastExponent = -127;

// The e for which peak / 2^e lies in [2^top, 2^(top + 1)), or below that if 2^-e would overflow.
HW_INLINE int scale_exponent(Word peak_bits, int top) {
  return greater(static_cast<int>(peak_bits >> 23) - 127 - top, kLeastExponent);
}

// Whether power_of_two is exact.
HW_INLINE bool is_in_range(int exponent) { return exponent >= -126 && exponent <= 127; }

// Multiplies by 2^exponent in two steps: the factor may be out of range where the product is not.
class Rescale {
 public:
  HW_INLINE explicit Rescale(int exponent)
      : first_(power_of_two(exponent >> 1)), second_(power_of_two(exponent - (exponent >> 1))) {}

  HW_INLINE float operator()(float value, float addend) const {
    return value * first_ * second_ + addend;
  }

 private:
  float first_;
  float second_;
};

}  // namespace halfwave
