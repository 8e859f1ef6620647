// The small DFT of one stage: by a thread alone in fp32 or fp64, or as a matrix product in 16 bits.
#pragma once

#include "kernels/passes/points.cuh"

namespace halfwave::passes {

// exp(-2 pi i n / Parts), worked out by the compiler.
template <int Parts>
struct Roots {
  constexpr Roots() {
    for (int n = 0; n < Parts; ++n) {
      const int quarter = (8 * n + Parts) / (2 * Parts);
      const double angle = 1.5707963267948966 * (4 * n - quarter * Parts) / Parts;
      double series[4] = {};
      double term = 1;
      for (int power = 0; power < 20; term *= angle / ++power)
        series[(power + quarter) % 4] += term;
      re[n] = series[0] - series[2];
      im[n] = series[3] - series[1];
    }
  }

  double re[Parts] = {};
  double im[Parts] = {};
};

template <int Parts, class Real>
HW_INLINE Point<Real> root(int n) {
  constexpr Roots<Parts> kRoots;
  return {static_cast<Real>(kRoots.re[n % Parts]), static_cast<Real>(kRoots.im[n % Parts])};
}

// `n` is a constant once the loops are unrolled, so quarter turns cost nothing.
template <int Parts, class Real>
HW_INLINE Point<Real> rotated(Point<Real> z, int n) {
  if (4 * n % Parts != 0) return z * root<Parts, Real>(n);
  const int quarters = 4 * n / Parts;
  if (quarters % 2 == 1) z = {z.im, -z.re};
  return quarters % 4 < 2 ? z : Point<Real>{-z.re, -z.im};
}

constexpr int least_prime(int radix) {
  int prime = 2;
  while (radix % prime != 0) ++prime;
  return prime;
}

// A power of a prime, which shares no factor with the rest; or else a part of that power.
constexpr int first_factor(int radix) {
  const int prime = least_prime(radix);
  int power = prime;
  while (radix % (power * prime) == 0) power *= prime;
  return power < radix ? power : radix % 16 == 0 ? 4 : prime;
}

// Points n and Radix - n meet conjugate roots, which halves the products.
template <int Radix, class Real>
HW_INLINE void odd_dft(Point<Real> (&z)[Radix]) {
  Point<Real> sums[Radix / 2 + 1];
  Point<Real> differences[Radix / 2 + 1];
  const Point<Real> first = z[0];
  HW_UNROLL
  for (int n = 1; n <= Radix / 2; ++n) {
    sums[n] = z[n] + z[Radix - n];
    differences[n] = (z[n] - z[Radix - n]).times_i();
    z[0] = z[0] + sums[n];
  }
  HW_UNROLL
  for (int k = 1; k <= Radix / 2; ++k) {
    Point<Real> even = first + sums[1] * root<Radix, Real>(k).re;
    Point<Real> odd = differences[1] * root<Radix, Real>(k).im;
    HW_UNROLL
    for (int n = 2; n <= Radix / 2; ++n) {
      even = even + sums[n] * root<Radix, Real>(n * k).re;
      odd = odd + differences[n] * root<Radix, Real>(n * k).im;
    }
    z[k] = even + odd;
    z[Radix - k] = even - odd;
  }
}

// Factors with none in common need no twiddles, by Good and Thomas's indices.
template <int Radix, class Real>
HW_INLINE void dft(Point<Real> (&z)[Radix]) {
  constexpr int kFirst = first_factor(Radix);
  constexpr int kRest = Radix / kFirst;
  if constexpr (Radix == 2) {
    const Point<Real> difference = z[0] - z[1];
    z[0] = z[0] + z[1];
    z[1] = difference;
  } else if constexpr (kRest == 1) {
    odd_dft(z);
  } else {
    constexpr bool kCoprime = kRest % least_prime(Radix) != 0;
    Point<Real> rows[kFirst][kRest];
    HW_UNROLL
    for (int j = 0; j < kRest; ++j) {
      Point<Real> column[kFirst];
      HW_UNROLL
      for (int i = 0; i < kFirst; ++i)
        column[i] = z[(kRest * i + (kCoprime ? kFirst : 1) * j) % Radix];
      dft(column);
      HW_UNROLL
      for (int i = 0; i < kFirst; ++i) rows[i][j] = rotated<Radix>(column[i], kCoprime ? 0 : i * j);
    }
    HW_UNROLL
    for (auto& row : rows) dft(row);
    HW_UNROLL
    for (int k = 0; k < Radix; ++k) z[k] = rows[k % kFirst][kCoprime ? k % kRest : k / kFirst];
  }
}

// Both kinds take a thread's points as the tile holds them. A twisted transform is at the
// frequencies k - 1/4.
template <Scalar Operand, int Radix, bool Inverse, bool Twisted,
          bool OnTensorCores = scalar_bytes(Operand) == 2>
class Butterflies {
 public:
  using Real = RealOf<Operand>;

  HW_INLINE explicit Butterflies(const Word* /*matrix*/) {}

  // The inverse is the forward transform of the conjugates, conjugated.
  HW_INLINE void operator()(const Points<Operand> (&held)[Radix], Point<Real> (&z)[Radix]) const {
    HW_UNROLL
    for (int n = 0; n < Radix; ++n) {
      z[n] = Inverse ? held[n].point().conjugate() : held[n].point();
      if constexpr (Twisted && !Inverse) z[n] = rotated<4 * Radix>(z[n], 4 * Radix - n);
    }
    dft(z);
    HW_UNROLL
    for (int n = 0; n < Radix; ++n) {
      if constexpr (Twisted && Inverse) z[n] = rotated<4 * Radix>(z[n], 4 * Radix - n);
      if constexpr (Inverse) z[n] = z[n].conjugate();
    }
  }
};

// A point is one word, so a warp's 16 butterflies are the rows of a real matrix. Slot 2b + i of a
// lane has point 4b + lane % 4 of its butterfly i. The DFT's matrix is unitary.
template <Scalar Operand, int Radix, bool Inverse, bool Twisted>
class Butterflies<Operand, Radix, Inverse, Twisted, true> {
 public:
  static constexpr int kBlocks = divide_up(Radix, 4);

  HW_INLINE explicit Butterflies(const Word* matrix) { matrix_.template fill<0>(matrix); }

  HW_INLINE void operator()(const Points<Operand> (&held)[2 * kBlocks],
                            Point<float> (&z)[2 * kBlocks]) const {
    FragmentA<Operand, 8 * kBlocks> rows;
    HW_UNROLL
    for (int i = 0; i < 2 * kBlocks; ++i) rows.part[0][i] = held[i].words[0];
    for_each_product<kBlocks, kBlocks>([&](int) { return rows; },
                                       [&](int block) { return matrix_.get(block); },
                                       [&](int block, const Accumulator& sums) {
                                         z[2 * block] = {sums.at[0], sums.at[1]};
                                         z[2 * block + 1] = {sums.at[2], sums.at[3]};
                                       });
  }

 private:
  FragmentArray<FragmentB<Operand, 8 * kBlocks>, kBlocks, true> matrix_;
};

}  // namespace halfwave::passes
