// The vectors of one instruction set. The file that includes this names the set.
//
// Code from here to HALFWAVE_END_TARGET may use the set's instructions. All that other files share
// is included first, so that the linker can keep any copy of an inline function.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>
#include <numeric>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "kernels/cpu/fft_table.h"
#include "kernels/cpu/instruction_set.h"

#define HALFWAVE_PRAGMA(text) _Pragma(#text)
#define HALFWAVE_EXPANDED_PRAGMA(text) HALFWAVE_PRAGMA(text)
#define HW_UNROLL HALFWAVE_PRAGMA(GCC unroll 16)
#define HW_INLINE inline __attribute__((always_inline))

// clang-format off
#ifndef HALFWAVE_TARGET
#define HALFWAVE_END_TARGET
#elif defined(__clang__)
#include <immintrin.h>
HALFWAVE_EXPANDED_PRAGMA(
    clang attribute push(__attribute__((target(HALFWAVE_TARGET))), apply_to = function))
#define HALFWAVE_END_TARGET HALFWAVE_PRAGMA(clang attribute pop)
#else
#include <immintrin.h>
#pragma GCC push_options
HALFWAVE_EXPANDED_PRAGMA(GCC target(HALFWAVE_TARGET))
#define HALFWAVE_END_TARGET HALFWAVE_PRAGMA(GCC pop_options)
#endif
// clang-format on

namespace halfwave::cpu::HALFWAVE_SET {

inline constexpr int kLanes = HALFWAVE_LANES;

using Vector = float __attribute__((vector_size(4 * kLanes)));
using Bits = int32_t __attribute__((vector_size(4 * kLanes)));

template <class Real, int Count>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): GCC ignores the attribute of a dependent alias.
  typedef Real Type __attribute__((vector_size(Count * sizeof(Real))));
};
// A vector of floats or of doubles.
template <class Real>
using RunOf = typename VectorOf<Real, sizeof(Vector) / sizeof(Real)>::Type;

struct Complex {
  Vector re;
  Vector im;
};

HW_INLINE Vector load(const float* from) {
  Vector value;
  std::memcpy(&value, from, sizeof(value));
  return value;
}
HW_INLINE void store(float* to, Vector value) { std::memcpy(to, &value, sizeof(value)); }

// A copy of the whole struct would go in pieces of 16 bytes.
HW_INLINE Complex load(const Complex* from) { return {from->re, from->im}; }
HW_INLINE void store(Complex* to, const Complex& value) {
  to->re = value.re;
  to->im = value.im;
}

HW_INLINE Complex operator+(const Complex& a, const Complex& b) {
  return {a.re + b.re, a.im + b.im};
}
HW_INLINE Complex operator-(const Complex& a, const Complex& b) {
  return {a.re - b.re, a.im - b.im};
}

// a b, or a conj(b). The parts of b are vectors or floats.
template <bool Conjugate, class Factor>
HW_INLINE Complex times(const Complex& a, const Factor& b) {
  if constexpr (Conjugate) return {a.re * b.re + a.im * b.im, a.im * b.re - a.re * b.im};
  return {a.re * b.re - a.im * b.im, a.im * b.re + a.re * b.im};
}

// The same added to a sum, in four multiply-adds.
template <bool Conjugate, class Factor>
HW_INLINE Complex add_product(const Complex& sum, const Complex& a, const Factor& b) {
  const Complex half{sum.re + a.re * b.re, sum.im + a.im * b.re};
  if constexpr (Conjugate) return {half.re + a.im * b.im, half.im - a.re * b.im};
  return {half.re - a.im * b.im, half.im + a.re * b.im};
}

// Adds the squares of each lane's numbers, in four chains that need not wait for each other.
HW_INLINE Vector add_squares(Vector sum, const Complex* numbers, int64_t count) {
  Complex chains[2] = {{sum, Vector{}}, {Vector{}, Vector{}}};
  const auto add = [&](int chain, int64_t i) {
    chains[chain].re += numbers[i].re * numbers[i].re;
    chains[chain].im += numbers[i].im * numbers[i].im;
  };
  for (int64_t i = 1; i < count; i += 2) {
    add(0, i - 1);
    add(1, i);
  }
  if (count % 2 == 1) add(0, count - 1);
  return chains[0].re + chains[0].im + (chains[1].re + chains[1].im);
}

// In each run of lanes, interleaves the low or the high halves of two vectors, Width at a time.
template <int Width, int Run, bool High, class Row, size_t... Lane>
HW_INLINE Row interleave(Row a, Row b, std::index_sequence<Lane...> /*lanes*/) {
  return __builtin_shufflevector(
      a, b,
      (Lane / Width % 2 * sizeof...(Lane) + Lane / Run * Run + High * Run / 2 +
       Lane % Run / (2 * Width) * Width + Lane % Width)...);
}

template <int Width, int Run, int Distance, class Row, int Side>
HW_INLINE void interleave_pairs(Row (&rows)[Side]) {
  HW_UNROLL
  for (int i = 0; i < Side; ++i) {
    if ((i & Distance) != 0) continue;
    const Row a = rows[i];
    const Row b = rows[i + Distance];
    rows[i] = interleave<Width, Run, false>(a, b, std::make_index_sequence<Side>());
    rows[i + Distance] = interleave<Width, Run, true>(a, b, std::make_index_sequence<Side>());
  }
}

// Of floats or doubles. Blocks that are 16 bytes wide go first, and then the blocks themselves.
// Each step is one instruction a vector.
template <class Row, int Side>
HW_INLINE void transpose(Row (&rows)[Side]) {
  constexpr int kBlock = 16 * Side / sizeof(Row);
  if constexpr (kBlock == 4) interleave_pairs<1, 4, 2>(rows);
  interleave_pairs<1, kBlock, 1>(rows);
  if constexpr (Side > kBlock) interleave_pairs<kBlock, Side, Side / 2>(rows);
  if constexpr (Side > 2 * kBlock) interleave_pairs<kBlock, Side, Side / 4>(rows);
}

// Hands out a pass's memory.
class Arena {
 public:
  explicit Arena(std::byte* memory) : next_(reinterpret_cast<Complex*>(memory)) {}
  Complex* take(int64_t count) { return std::exchange(next_, next_ + count); }

 private:
  Complex* next_;
};

}  // namespace halfwave::cpu::HALFWAVE_SET
