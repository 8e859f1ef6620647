// Binary floating-point formats in IEEE 754's style: subnormals, infinity, ties to even.
#pragma once

#include <cmath>
#include <compare>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "kernels/core/rounding.h"
#include "kernels/core/scalar.h"

namespace halfwave {

struct Format {
  int exponent_bits = 0;
  int mantissa_bits = 0;  // Stored bits: the leading one is not counted.

  [[nodiscard]] constexpr int max_exponent() const { return (1 << (exponent_bits - 1)) - 1; }
  [[nodiscard]] constexpr int min_exponent() const { return 1 - max_exponent(); }
  [[nodiscard]] double unit_roundoff() const { return std::ldexp(1.0, -mantissa_bits - 1); }
  [[nodiscard]] double smallest_normal() const { return std::ldexp(1.0, min_exponent()); }
  [[nodiscard]] double smallest_subnormal() const {
    return std::ldexp(1.0, min_exponent() - mantissa_bits);
  }
  [[nodiscard]] double largest() const {
    return std::ldexp(2.0 - 2.0 * unit_roundoff(), max_exponent());
  }
  [[nodiscard]] constexpr bool fits_in(Format wide) const {
    return exponent_bits <= wide.exponent_bits && mantissa_bits <= wide.mantissa_bits;
  }
  [[nodiscard]] constexpr int bytes() const { return (exponent_bits + mantissa_bits + 8) / 8; }
  [[nodiscard]] std::string name() const;

  template <class Real>
  [[nodiscard]] Rounding<Real> rounding() const {
    constexpr int kOwnBits = std::numeric_limits<Real>::digits - 1;
    return {.dropped_bits = kOwnBits - mantissa_bits,
            .smallest_normal = static_cast<Real>(smallest_normal()),
            .subnormal_anchor = static_cast<Real>(std::ldexp(smallest_subnormal(), kOwnBits)),
            .largest = static_cast<Real>(largest())};
  }

  auto operator<=>(const Format&) const = default;
};

inline constexpr Format kFp64{11, 52};
inline constexpr Format kFp32{8, 23};
inline constexpr Format kFp16{5, 10};
inline constexpr Format kBf16{8, 7};

// Reads "fp64", "fp32", "fp16", "bf16" or "eXmY", with X from 2 to 11 and Y from 1 to 52.
std::optional<Format> parse_format(std::string_view name);

// The names that parse_format takes, for messages.
inline constexpr std::string_view kFormatNames =
    "'fp64', 'fp32', 'fp16', 'bf16' or 'eXmY' (X from 2 to 11, Y from 1 to 52)";

constexpr bool is_16_bit(Format format) { return format == kFp16 || format == kBf16; }

// The kernels' names for formats.
constexpr Scalar scalar_of(Format format) {
  if (format == kFp64) return Scalar::kFp64;
  return format == kFp16 ? Scalar::kFp16 : format == kBf16 ? Scalar::kBf16 : Scalar::kFp32;
}

// Tensor cores serve fp32 with split operands.
constexpr Scalar operand_of(Format precision) {
  return precision == kFp32 ? Scalar::kSplit : scalar_of(precision);
}

}  // namespace halfwave
