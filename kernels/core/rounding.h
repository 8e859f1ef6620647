// Rounding a float or double to a narrower format. Compiled for both host and device.
#pragma once

namespace halfwave {

template <class Real>
struct BitsOf {
  using Type = unsigned long long;
};
template <>
struct BitsOf<float> {
  using Type = unsigned;
};

// Made by Format::rounding, for a format that fits in Real.
template <class Real>
struct Rounding {
  int dropped_bits;
  Real smallest_normal;
  Real subnormal_anchor;  // Its last place is the format's smallest subnormal.
  Real largest;

  constexpr Real operator()(Real value) const {
    using Bits = typename BitsOf<Real>::Type;
    constexpr Bits kSign = Bits{1} << (8 * sizeof(Real) - 1);
    constexpr Bits kInfinity = kSign - (Bits{1} << (sizeof(Real) == 4 ? 23 : 52));
    const Bits sign = __builtin_bit_cast(Bits, value) & kSign;
    const Bits bits = __builtin_bit_cast(Bits, value) ^ sign;
    const Real magnitude = __builtin_bit_cast(Real, bits);

    // Adding just under half a place, and one more if the kept part is odd, gives ties to even.
    const Bits dropped = (Bits{1} << dropped_bits) - 1;
    const Bits odd = (bits >> dropped_bits) & dropped & 1;
    const Bits normal = (bits + dropped / 2 + odd) & ~dropped;
    const Bits subnormal =
        __builtin_bit_cast(Bits, (magnitude + subnormal_anchor) - subnormal_anchor);

    Bits rounded = magnitude < smallest_normal ? subnormal : normal;
    if (rounded > __builtin_bit_cast(Bits, largest)) rounded = kInfinity;
    if (bits > kInfinity) rounded = bits;
    return __builtin_bit_cast(Real, rounded | sign);
  }
};

}  // namespace halfwave
