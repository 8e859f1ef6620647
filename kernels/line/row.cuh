// The complex transform of one row in a warp's registers. The row is a matrix z[down][across]:
//
//   the FFT    half = (F z) twiddles                spectrum = half G
//   the inverse FFT   half = (spectrum G*) twiddles*       z = F^H half
//
// A warp tile of 16 rows of `half` goes to the spectrum and back without the other warp tiles.
//
// An mma takes as long as six other instructions, and little else runs beside it. So G is applied
// to the even and the odd columns apart, for half of the frequencies: the sum of those two products
// is that half of the spectrum, and their difference is the other.
#pragma once

#include "kernels/device/complex.cuh"
#include "kernels/line/io.cuh"
#include "kernels/line/tables.cuh"

namespace halfwave {

template <LineShape S>
class RowTransform {
 public:
  static constexpr int kWarpTiles = S.down / 16;
  static constexpr int kRowBlocks = S.across / 8;
  static constexpr int kPairs = kRowBlocks / 2;

  template <int Halves>
  using Row = Columns<S.operand, Halves * S.down, kRowBlocks>;
  // A warp tile between the two stages, or of the spectrum, rounded: what meets the even columns of
  // G, and what meets the odd ones.
  struct RoundedTile {
    Complex<FragmentA<S.operand, S.across / 2>> parity[2];
  };
  // Of the spectrum: a row block, and the one that is half of the frequencies further.
  struct Pair {
    Numbers at[2];
  };
  // All warp tiles between the two stages of the inverse FFT, transposed.
  struct Half {
    Complex<FragmentB<S.operand, S.down>> row_block[kRowBlocks];
  };

  // The whole block calls this, and syncs before it constructs one.
  template <class Real>
  static HW_INLINE void write_tables(Real warp_group_phase) {
    const auto phase = [&](int member) {
      return (Real(member) + warp_group_phase) / S.group_warps;
    };
    const auto column_at = [](int row_block, int slot) { return kRowBlocks * slot + row_block; };
    write_fp32_table<2 * S.group_warps * kWarpTiles * kRowBlocks, S.threads()>(
        table<S.kTwiddles>(), [&](int fragment, int row, int slot) {
          const int warp_tile = fragment / 2 / kRowBlocks;
          return wave<S.row_points()>(16 * (warp_tile % kWarpTiles) + row,
                                      phase(warp_tile / kWarpTiles),
                                      column_at(fragment / 2 % kRowBlocks, slot), fragment % 2);
        });
    // For each member, the warp tiles of F and then those of its transpose.
    write_table<S.operand, 16, S.down, 4 * S.group_warps * kWarpTiles, S.threads()>(
        table<S.kDown>(), [&](int fragment, int row, int column) {
          row += 16 * (fragment / 2 % kWarpTiles);
          const bool back = fragment / 2 / kWarpTiles % 2 == 1;
          return fourier<S.down>(back ? column : row, phase(fragment / 4 / kWarpTiles),
                                 back ? row : column, fragment % 2);
        });
    // The even columns of G, which are symmetric; the odd ones; and their transpose.
    write_table<S.operand, 8, S.across / 2, 2 * kAcrossFragments, S.threads()>(
        table<S.kAcross>(), [&](int fragment, int row, int column) {
          const int which = fragment / 2 / kPairs;
          const int made = kPairs * row + fragment / 2 % kPairs;
          const int summed = kPairs * (column % 8) + column / 8;
          return fourier<S.across>(which == 2 ? summed : made, Real(0),
                                   2 * (which == 2 ? made : summed) + (which > 0), fragment % 2);
        });
  }

  HW_INLINE explicit RowTransform(int member)
      : twiddles_(load_array<Numbers, kWarpTiles * kRowBlocks, S.in_registers.twiddles>(
            table<S.kTwiddles>() + member * kWarpTiles * kRowBlocks * Numbers::kWords)),
        down_(load_array<Down, 2 * kWarpTiles, S.in_registers.down>(
            table<S.kDown>() + member * 2 * kWarpTiles * Down::kWords)),
        across_(load_array<Across, kAcrossFragments, S.in_registers.across>(table<S.kAcross>())) {}

  template <int Rows>
  HW_INLINE RoundedTile fft_down(const Columns<S.operand, Rows, kRowBlocks>& row,
                                 int warp_tile) const {
    const Down table = down_.get(warp_tile);
    RoundedTile half;
    HW_UNROLL
    for (int j = 0; j < kRowBlocks; ++j) {
      const Complex<FragmentB<S.operand, S.down>> data{
          blocks_of<S.down / 8>(row.row_block[j], 0),
          blocks_of<S.down / 8>(row.row_block[j], (Rows - S.down) / 8)};
      set(half, j % 2, j / 2,
          multiply_each<false>(multiply_matrices<false, Rows / S.down>(table, data),
                               twiddles_.get(warp_tile * kRowBlocks + j)));
    }
    return half;
  }

  HW_INLINE Pair fft_across(const RoundedTile& half, int pair) const {
    const Numbers even = multiply_matrices<false, 2>(across_.get(pair), half.parity[0]);
    const Across table = across_.get(kPairs + pair);
    if constexpr (S.operand == Scalar::kSplit) {
      // A tensor core would cut the small terms short if it added them to a large sum.
      const Numbers odd = multiply_matrices<false, 2>(table, half.parity[1]);
      return {{add_each(even, odd, 1), add_each(even, odd, -1)}};
    } else {
      const Numbers sum = multiply_matrices<false, 2>(table, half.parity[1], even);
      return {{sum, difference_each(even, sum)}};
    }
  }

  // Rounds a pair of the spectrum for the inverse FFT, given its first row block and the sum of
  // both.
  static HW_INLINE void set_spectrum(RoundedTile& warp_tile, int pair, const Numbers& first,
                                     const Numbers& sum) {
    set(warp_tile, 0, pair, sum);
    set(warp_tile, 1, pair, difference_each(first, sum));
  }

  HW_INLINE void ifft_across(const RoundedTile& spectrum, int warp_tile, Half& half) const {
    HW_UNROLL
    for (int j = 0; j < kRowBlocks; ++j) {
      const Across table = across_.get(j % 2 * 2 * kPairs + j / 2);
      const Numbers z =
          multiply_each<true>(multiply_matrices<true, 2>(table, spectrum.parity[j % 2]),
                              twiddles_.get(warp_tile * kRowBlocks + j));
      half.row_block[j].re.insert(2 * warp_tile, transposed(z.re));
      half.row_block[j].im.insert(2 * warp_tile, transposed(z.im));
    }
  }

  // Calls `write(warp_tile, sums)` for each 16 rows of the real parts and, if there are two halves,
  // of the imaginary parts below them.
  template <int Halves, class Write>
  HW_INLINE void ifft_down(const Half& half, Write write) const {
    HW_UNROLL
    for (int warp_tile = 0; warp_tile < kWarpTiles; ++warp_tile) {
      const Down table = down_.get(kWarpTiles + warp_tile);
      Accumulator re[kRowBlocks], im[kRowBlocks];
      HW_UNROLL
      for (int j = 0; j < kRowBlocks; ++j) {
        const Numbers z = multiply_matrices<true, 2>(table, half.row_block[j]);
        re[j] = z.re;
        im[j] = z.im;
      }
      write(warp_tile, re);
      if constexpr (Halves == 2) write(kWarpTiles + warp_tile, im);
    }
  }

 private:
  using Down = Complex<FragmentA<S.operand, S.down>>;
  using Across = Complex<FragmentB<S.operand, S.across / 2>>;
  static constexpr int kAcrossFragments = 3 * kPairs;

  template <int Which>
  static HW_INLINE Word* table() {
    constexpr int kStart = S.table_start(Which);
    return ptx::shared_memory() + kStart;
  }

  static HW_INLINE void set(RoundedTile& warp_tile, int parity, int row_block, const Numbers& z) {
    warp_tile.parity[parity].re.set_pair(row_block, z.re);
    warp_tile.parity[parity].im.set_pair(row_block, z.im);
  }

  static HW_INLINE Fragment<S.operand, 2> transposed(const Accumulator& sums) {
    Fragment<S.operand, 2> pair;
    pair.set_pair(0, sums);
    HW_UNROLL
    for (int i = 0; i < 2 * pair.kParts; ++i)
      pair.part[i / 2][i % 2] = ptx::transpose(pair.part[i / 2][i % 2]);
    return pair;
  }

  FragmentArray<Numbers, kWarpTiles * kRowBlocks, S.in_registers.twiddles> twiddles_;
  FragmentArray<Down, 2 * kWarpTiles, S.in_registers.down> down_;
  FragmentArray<Across, kAcrossFragments, S.in_registers.across> across_;
};

}  // namespace halfwave
