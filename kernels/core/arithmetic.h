// Helpers for host and device code. NVRTC has no standard library, so none is included.
#pragma once

// Keeps a loop that the GPU's compiler would unroll in vain.
#ifdef __CUDA_ARCH__
#define HW_ROLLED _Pragma("unroll 1")
#else
#define HW_ROLLED
#endif

namespace halfwave {

template <class Int>
constexpr Int divide_up(Int count, decltype(+count) size) {
  return (count + size - 1) / size;
}

template <class Int>
constexpr Int round_up(Int count, decltype(+count) multiple) {
  return divide_up(count, multiple) * multiple;
}

constexpr int lesser(int a, int b) { return a < b ? a : b; }
constexpr int greater(int a, int b) { return a < b ? b : a; }

template <class Real>
constexpr Real absolute(Real value) {
  return value < 0 ? -value : value;
}

template <class Real>
constexpr bool is_nan(Real value) {
  return !(value <= 0) && !(value > 0);  // NOLINT(misc-redundant-expression)
}

template <class Real>
constexpr bool is_finite(Real value) {
  return value * 0 == 0;
}

// From here on there are only integers, so adding this rounds to one.
template <class Real>
inline constexpr Real kOnlyIntegers = sizeof(Real) == 8 ? 0x1p52 : 0x1p23;

template <class Real>
constexpr bool is_fraction(Real value) {
  const Real size = absolute(value);
  return size < kOnlyIntegers<Real> && size + kOnlyIntegers<Real> - kOnlyIntegers<Real> != size;
}

// For the cost models, whose products of counts can overflow an integer.
constexpr double real(long long count) { return static_cast<double>(count); }

// Divides numbers under 2^31 with one multiplication.
struct Divisor {
  constexpr explicit Divisor(int divisor = 1) : value(divisor) {
    while (1LL << (shift - 31) < divisor) ++shift;
    factor = static_cast<unsigned>(divide_up(1ULL << shift, divisor));
  }

  // Leaves the quotient in `number`, and returns the remainder.
  constexpr int split(int& number) const {
    const int whole = number;
    number = static_cast<int>(1ULL * static_cast<unsigned>(whole) * factor >> shift);
    return whole - number * value;
  }

  int value;
  int shift = 31;
  unsigned factor = 0;
};

}  // namespace halfwave
