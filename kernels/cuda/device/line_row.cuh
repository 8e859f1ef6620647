// The complex transform of one row in a warp's registers. The row is a matrix z[down][across]:
//
//   analysis    half = (F z) twiddles                spectrum = half G
//   synthesis   half = (spectrum G*) twiddles*       z = F^H half
//
// G is symmetric, so the same registers serve both ways. A strip of 16 rows of `half` goes to the
// spectrum and back without the other strips.
#pragma once

#include "kernels/cuda/device/line_io.cuh"
#include "kernels/cuda/device/line_tables.cuh"

namespace halfwave {

template <class Piece>
struct Complex {
  static constexpr int kWords = 2 * Piece::kWords;

  Piece re;
  Piece im;

  HW_INLINE void load(InShared place) {
    re.load(place);
    im.load(InShared{place.start, place.offset + Piece::kWords});
  }

  HW_INLINE void store(InShared place) const {
    re.store(place);
    im.store({place.start, place.offset + Piece::kWords});
  }
};

// A lane's four of 16x8 complex numbers.
using Numbers = Complex<Sums>;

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

// One term of sums += strip band^T, with the two in either order.
template <Scalar S, int N, int M>
HW_INLINE void add_term(Sums& sums, const Fragment<S, N>& a, const Fragment<S, M>& b, int term) {
  if constexpr (N < M) {
    add_term(sums, b, a, term);
  } else {
    HW_UNROLL
    for (int k = 0; k < M; k += 2)
      ptx::mma<S, 16>(sums.at, a.part[term / 2] + 2 * k, b.part[term % 2] + k);
  }
}

// The complex matrix product of a table, or its conjugate, and data. The data's imaginary part is
// left out unless it has two halves. Of split operands, the large terms come last.
template <bool Conjugate, int Halves, class Constant, class Data>
HW_INLINE Numbers multiply_matrices(const Complex<Constant>& table, const Complex<Data>& data) {
  const Constant minus = negated(table.im);
  Numbers z;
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

template <LineShape S>
class RowTransform {
 public:
  static constexpr int kStrips = S.down / 16;
  static constexpr int kBands = S.across / 8;

  template <int Halves>
  using Row = Columns<S.operand, Halves * S.down, kBands>;
  // A strip between the two stages, or of the spectrum, rounded.
  using HalfStrip = Complex<Strip<S.operand, S.across>>;
  // All strips between the two stages of synthesis, transposed.
  struct Half {
    Complex<Band<S.operand, S.down>> band[kBands];
  };

  // The whole block calls this, and syncs before it constructs one.
  template <class Real>
  static HW_INLINE void write_tables(Real team_phase) {
    const auto phase = [&](int member) { return (Real(member) + team_phase) / S.team_warps; };
    const auto column_at = [](int band, int slot) { return kBands * slot + band; };
    write_sums<2 * S.team_warps * kStrips * kBands, S.threads()>(
        table<S.kTwiddles>(), [&](int piece, int row, int slot) {
          const int strip = piece / 2 / kBands;
          return wave<S.row_points()>(16 * (strip % kStrips) + row, phase(strip / kStrips),
                                      column_at(piece / 2 % kBands, slot), piece % 2);
        });
    // For each member, the strips of F and then those of its transpose.
    write_table<S.operand, 16, S.down, 4 * S.team_warps * kStrips, S.threads()>(
        table<S.kDown>(), [&](int piece, int row, int column) {
          row += 16 * (piece / 2 % kStrips);
          const bool back = piece / 2 / kStrips % 2 == 1;
          return fourier<S.down>(back ? column : row, phase(piece / 4 / kStrips),
                                 back ? row : column, piece % 2);
        });
    write_table<S.operand, 8, S.across, 2 * kBands, S.threads()>(
        table<S.kAcross>(), [&](int piece, int row, int column) {
          return fourier<S.across>(column_at(piece / 2, row), Real(0),
                                   column_at(column / 8, column % 8), piece % 2);
        });
  }

  HW_INLINE explicit RowTransform(int member)
      : twiddles_(shelve<Numbers, kStrips * kBands, S.held.twiddles>(
            table<S.kTwiddles>() + member * kStrips * kBands * Numbers::kWords)),
        down_(shelve<Down, 2 * kStrips, S.held.down>(table<S.kDown>() +
                                                     member * 2 * kStrips * Down::kWords)),
        across_(shelve<Across, kBands, S.held.across>(table<S.kAcross>())) {}

  template <int Rows>
  HW_INLINE HalfStrip analyse_down(const Columns<S.operand, Rows, kBands>& row, int strip) const {
    const Down table = down_.get(strip);
    HalfStrip half;
    HW_UNROLL
    for (int j = 0; j < kBands; ++j) {
      const Complex<Band<S.operand, S.down>> data{
          blocks_of<S.down / 8>(row.band[j], 0),
          blocks_of<S.down / 8>(row.band[j], (Rows - S.down) / 8)};
      set(half, j,
          multiply_each<false>(multiply_matrices<false, Rows / S.down>(table, data),
                               twiddles_.get(strip * kBands + j)));
    }
    return half;
  }

  HW_INLINE Numbers analyse_across(const HalfStrip& half, int band) const {
    return multiply_matrices<false, 2>(across_.get(band), half);
  }

  static HW_INLINE void set(HalfStrip& strip, int band, const Numbers& z) {
    strip.re.set_pair(band, z.re);
    strip.im.set_pair(band, z.im);
  }

  HW_INLINE void synthesise_across(const HalfStrip& spectrum, int strip, Half& half) const {
    HW_UNROLL
    for (int j = 0; j < kBands; ++j) {
      const Numbers z = multiply_each<true>(multiply_matrices<true, 2>(across_.get(j), spectrum),
                                            twiddles_.get(strip * kBands + j));
      half.band[j].re.insert(2 * strip, transposed(z.re));
      half.band[j].im.insert(2 * strip, transposed(z.im));
    }
  }

  // Calls `write(strip, sums)` for each 16 rows of the real parts and, if there are two halves, of
  // the imaginary parts below them.
  template <int Halves, class Write>
  HW_INLINE void synthesise_down(const Half& half, Write write) const {
    HW_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      const Down table = down_.get(kStrips + strip);
      Sums re[kBands], im[kBands];
      HW_UNROLL
      for (int j = 0; j < kBands; ++j) {
        const Numbers z = multiply_matrices<true, 2>(table, half.band[j]);
        re[j] = z.re;
        im[j] = z.im;
      }
      write(strip, re);
      if constexpr (Halves == 2) write(kStrips + strip, im);
    }
  }

 private:
  using Down = Complex<Strip<S.operand, S.down>>;
  using Across = Complex<Band<S.operand, S.across>>;

  template <int Which>
  static HW_INLINE Word* table() {
    constexpr int kStart = S.table_start(Which);
    return ptx::shared_memory() + kStart;
  }

  static HW_INLINE Fragment<S.operand, 2> transposed(const Sums& sums) {
    Fragment<S.operand, 2> pair;
    pair.set_pair(0, sums);
    HW_UNROLL
    for (int i = 0; i < 2 * pair.kParts; ++i)
      pair.part[i / 2][i % 2] = ptx::transpose(pair.part[i / 2][i % 2]);
    return pair;
  }

  Shelf<Numbers, kStrips * kBands, S.held.twiddles> twiddles_;
  Shelf<Down, 2 * kStrips, S.held.down> down_;
  Shelf<Across, kBands, S.held.across> across_;
};

}  // namespace halfwave
