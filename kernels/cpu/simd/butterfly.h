// The DFT of a few complex vectors in registers. ops/src/engines/cpu/error.cpp counts its
// roundings.
#pragma once

#include "kernels/cpu/simd/vector.h"

namespace halfwave::cpu::HALFWAVE_SET {

// The powers of exp(-2 pi i / N), by Taylor's series.
template <int N>
inline constexpr std::array<Twiddle, N> kRoots = [] {
  std::array<Twiddle, N> roots{};
  for (int k = 0; k < N; ++k) {
    const double angle = 2 * std::numbers::pi * (2 * k > N ? N - k : -k) / N;
    std::array<double, 4> sums{};
    double term = 1;
    for (int power = 0; power < 32; term *= angle / ++power) sums[power % 4] += term;
    roots[k] = {static_cast<float>(sums[0] - sums[2]), static_cast<float>(sums[1] - sums[3])};
  }
  return roots;
}();

// Multiplies by the k-th of them, where k is known once loops are unrolled.
template <int N>
HW_INLINE Complex rotated(const Complex& a, int k) {
  if (k == 0) return {a.re, a.im};
  if (4 * k == N) return {a.im, -a.re};
  return times<false>(a, kRoots<N>[k]);
}

template <int N>
HW_INLINE void odd_prime_dft(Complex (&x)[N]) {
  constexpr int kPairs = N / 2;
  Complex sums[kPairs];
  Complex differences[kPairs];
  const Complex first = load(x);
  HW_UNROLL
  for (int j = 0; j < kPairs; ++j) {
    store(sums + j, x[j + 1] + x[N - 1 - j]);
    store(differences + j, x[j + 1] - x[N - 1 - j]);
    store(x, x[0] + sums[j]);
  }
  HW_UNROLL
  for (int k = 1; k <= kPairs; ++k) {
    Complex even = load(&first);
    Complex odd{differences[0].re * kRoots<N>[k].im, differences[0].im * kRoots<N>[k].im};
    HW_UNROLL
    for (int j = 0; j < kPairs; ++j) {
      const Twiddle root = kRoots<N>[(j + 1) * k % N];
      even.re += sums[j].re * root.re;
      even.im += sums[j].im * root.re;
      if (j == 0) continue;
      odd.re += differences[j].re * root.im;
      odd.im += differences[j].im * root.im;
    }
    store(x + k, {even.re - odd.im, even.im + odd.re});
    store(x + N - k, {even.re + odd.im, even.im - odd.re});
  }
}

template <int N>
HW_INLINE void dft(Complex (&x)[N]);

// A transforms of B points, and then B of A. Coprime factors need no twiddles between (Good and
// Thomas): the result for k is then at k modulo each factor.
template <int A, int B>
HW_INLINE void composite_dft(Complex (&x)[A * B]) {
  constexpr int kSize = A * B;
  constexpr bool kCoprime = std::gcd(A, B) == 1;
  Complex between[B][A];
  HW_UNROLL
  for (int a = 0; a < A; ++a) {
    Complex line[B];
    HW_UNROLL
    for (int b = 0; b < B; ++b) store(line + b, x[(A * b + (kCoprime ? B * a : a)) % kSize]);
    dft(line);
    HW_UNROLL
    for (int b = 0; b < B; ++b)
      store(&between[b][a], rotated<kSize>(line[b], kCoprime ? 0 : a * b));
  }
  HW_UNROLL
  for (int b = 0; b < B; ++b) dft(between[b]);
  HW_UNROLL
  for (int k = 0; k < kSize; ++k) store(x + k, between[k % B][kCoprime ? k % A : k / B]);
}

template <int N>
HW_INLINE void dft(Complex (&x)[N]) {
  if constexpr (N == 2) {
    const Complex sum = x[0] + x[1];
    store(x + 1, x[0] - x[1]);
    store(x, sum);
  } else if constexpr (N == 3 || N == 5 || N == 7) {
    odd_prime_dft(x);
  } else {
    constexpr int kFactor = N % 4 == 0 && N > 8 ? 4 : N % 2 == 0 ? 2 : 3;
    composite_dft<kFactor, N / kFactor>(x);
  }
}

}  // namespace halfwave::cpu::HALFWAVE_SET
