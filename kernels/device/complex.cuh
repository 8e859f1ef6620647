// Complex numbers and complex matrix products, on the fragments of fragment.cuh.
#pragma once

#include "kernels/device/fragment.cuh"

namespace halfwave {

template <class Element>
struct Complex {
  static constexpr int kWords = 2 * Element::kWords;

  Element re;
  Element im;

  HW_INLINE void load(InShared place) {
    re.load(place);
    im.load(InShared{place.start, place.offset + Element::kWords});
  }

  HW_INLINE void store(InShared place) const {
    re.store(place);
    im.store({place.start, place.offset + Element::kWords});
  }
};

// A lane's four of 16x8 complex numbers.
using Numbers = Complex<Accumulator>;

// x y, or x conj(y), plus z. Adding -0 changes nothing, so the compiler drops the default.
template <bool Conjugate>
HW_INLINE Numbers multiply_each(const Numbers& x, const Numbers& y,
                                Numbers z = {{{-0.F, -0.F, -0.F, -0.F}},
                                             {{-0.F, -0.F, -0.F, -0.F}}}) {
  HW_UNROLL
  for (int i = 0; i < 4; ++i) {
    const float im = Conjugate ? -y.im.at[i] : y.im.at[i];
    z.re.at[i] = z.re.at[i] + x.re.at[i] * y.re.at[i] - x.im.at[i] * im;
    z.im.at[i] = z.im.at[i] + x.im.at[i] * y.re.at[i] + x.re.at[i] * im;
  }
  return z;
}

HW_INLINE Numbers scale_each(Numbers z, float factor) {
  HW_UNROLL
  for (int i = 0; i < 4; ++i) {
    z.re.at[i] *= factor;
    z.im.at[i] *= factor;
  }
  return z;
}

// x + factor y
HW_INLINE Numbers add_each(Numbers x, const Numbers& y, float factor) {
  HW_UNROLL
  for (int i = 0; i < 4; ++i) {
    x.re.at[i] += factor * y.re.at[i];
    x.im.at[i] += factor * y.im.at[i];
  }
  return x;
}

// x - y, from x and x + y, in one instruction for each number.
HW_INLINE Numbers difference_each(Numbers x, const Numbers& sum) {
  HW_UNROLL
  for (int i = 0; i < 4; ++i) {
    x.re.at[i] = ptx::multiply_add(2, x.re.at[i], -sum.re.at[i]);
    x.im.at[i] = ptx::multiply_add(2, x.im.at[i], -sum.im.at[i]);
  }
  return x;
}

// `Count` blocks from `first` on.
template <int Count, Scalar S, int N>
HW_INLINE Fragment<S, Count> blocks_of(const Fragment<S, N>& whole, int first) {
  Fragment<S, Count> some;
  HW_UNROLL
  for (int i = 0; i < whole.kParts * Count; ++i)
    some.part[i / Count][i % Count] = whole.part[i / Count][first + i % Count];
  return some;
}

template <Scalar S, int N>
HW_INLINE Fragment<S, N> negated(Fragment<S, N> blocks) {
  HW_UNROLL
  for (int i = 0; i < blocks.kParts * N; ++i) blocks.part[i / N][i % N] ^= 0x80008000U;
  return blocks;
}

// One term of sums += A B^T, with the two in either order.
template <Scalar S, int N, int M>
HW_INLINE void add_term(Accumulator& sums, const Fragment<S, N>& a, const Fragment<S, M>& b,
                        int term) {
  if constexpr (N < M) {
    add_term(sums, b, a, term);
  } else if constexpr (M == 1) {
    ptx::mma<S, 8>(sums.at, a.part[term / 2], b.part[term % 2]);
  } else {
    HW_UNROLL
    for (int k = 0; k < M; k += 2)
      ptx::mma<S, 16>(sums.at, a.part[term / 2] + 2 * k, b.part[term % 2] + k);
  }
}

// The complex matrix product of a table, or its conjugate, and data, plus z. The data's imaginary
// part is left out unless it has two halves. Of split operands, the large terms come last.
template <bool Conjugate, int Halves, class Constant, class Data>
HW_INLINE Numbers multiply_matrices(const Complex<Constant>& table, const Complex<Data>& data,
                                    Numbers z = {}) {
  const Constant minus = negated(table.im);
  HW_UNROLL
  for (int term = Data::kParts == 2 ? 2 : 0; term >= 0; --term) {
    add_term(z.re, table.re, data.re, term);
    add_term(z.im, Conjugate ? minus : table.im, data.re, term);
    if constexpr (Halves == 2) {
      add_term(z.re, Conjugate ? table.im : minus, data.im, term);
      add_term(z.im, table.re, data.im, term);
    }
  }
  return z;
}

}  // namespace halfwave
