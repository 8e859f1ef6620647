// The complex transform of a window of 1024 points in a warp's registers, as two stages of 32.
// Number r + 32 c of the window, or of its spectrum, stands at z[r][c]:
//
//   the FFT    half = (F z^T) twiddles            spectrum = half F^T
//   the inverse FFT   half = (G spectrum^T) twiddles     samples = G half^T
//
// The primitive transposes its second operand for nothing, so no number changes lane. Both ways
// keep the norm.
#pragma once

#include "kernels/bank/shape.h"
#include "kernels/device/complex.cuh"
#include "kernels/device/scaling.cuh"
#include "kernels/device/tables.cuh"

namespace halfwave {

// A window's matrix is 2 warp tiles of 16 rows, by 4 blocks of 8 columns.
inline constexpr int kWindowRowBlocks = BankShape::kRadix / 8;

template <class Visit>
HW_INLINE void for_each_fragment(Visit visit) {
  HW_UNROLL
  for (int fragment = 0; fragment < 2 * kWindowRowBlocks; ++fragment)
    visit(fragment / kWindowRowBlocks, fragment % kWindowRowBlocks);
}

// Swaps neighbours. A table is stored so, because a multiplication takes a cycle more when both
// factors come from registers of the same parity.
HW_INLINE Numbers crossed(const Numbers& z) {
  Numbers swapped;
  HW_UNROLL
  for (int i = 0; i < 4; ++i) {
    swapped.re.at[i] = z.re.at[i ^ 1];
    swapped.im.at[i] = z.im.at[i ^ 1];
  }
  return swapped;
}

struct Points {
  Numbers at[2][kWindowRowBlocks];

  // Calls `visit(index, re, im)` for each of this lane's numbers.
  template <class Visit>
  HW_INLINE void for_each(Visit visit) {
    const int own = lane() / 4 + 2 * BankShape::kRadix * (lane() % 4);
    for_each_fragment([&](int warp_tile, int row_block) {
      HW_UNROLL
      for (int i = 0; i < 4; ++i) {
        visit(own + 16 * warp_tile + i / 2 * 8 + BankShape::kRadix * (8 * row_block + i % 2),
              at[warp_tile][row_block].re.at[i], at[warp_tile][row_block].im.at[i]);
      }
    });
  }

  // Puts the largest part in [2^top, 2^(top + 1)), and returns the exponent that undoes that.
  HW_INLINE int normalise(int top) {
    float peak = 0;
    for_each([&](int, float re, float im) {
      peak = ptx::max_magnitude(ptx::max_magnitude(peak, re), im);
    });
    const int exponent = scale_exponent(ptx::warp_max(__builtin_bit_cast(Word, peak)), top);
    for_each_fragment([&](int warp_tile, int row_block) {
      at[warp_tile][row_block] = scale_each(at[warp_tile][row_block], power_of_two(-exponent));
    });
    return exponent;
  }
};

// The upper and the lower 8 rows of a warp tile, rounded.
template <Scalar Operand>
struct FragmentPair {
  Complex<FragmentB<Operand, BankShape::kRadix>> at[2];

  HW_INLINE void set(int block, const Numbers& z) {
    HW_UNROLL
    for (int i = 0; i < 2; ++i) {
      at[i].re.set(block, z.re.at[2 * i], z.re.at[2 * i + 1]);
      at[i].im.set(block, z.im.at[2 * i], z.im.at[2 * i + 1]);
    }
  }
};

// The plain DFT. It runs once for many filters, so its tables stay in shared memory.
template <Scalar Operand, int Threads>
class Fft {
 public:
  // The whole block constructs it, and syncs before it is used.
  HW_INLINE explicit Fft(Word* memory)
      : warp_tiles_(memory),
        row_blocks_(memory + kMatrixWords),
        twiddles_(memory + 2 * kMatrixWords) {
    const auto entry = [](int height) {
      return [height](int fragment, int row, int column) {
        return BankShape::kEntry *
               wave<kRadix>(fragment / 2 * height + row, 0.0, column, fragment % 2);
      };
    };
    write_table<Operand, 16, kRadix, 4, Threads>(memory, entry(16));
    write_table<Operand, 8, kRadix, 2 * kWindowRowBlocks, Threads>(memory + kMatrixWords, entry(8));
    write_fp32_table<4 * kWindowRowBlocks, Threads>(
        memory + 2 * kMatrixWords, [](int fragment, int row, int column) {
          return BankShape::kTwiddle *
                 wave<BankShape::kPoints>(fragment / 2 / kWindowRowBlocks * 16 + row, 0.0,
                                          fragment / 2 % kWindowRowBlocks * 8 + column,
                                          fragment % 2);
        });
  }

  HW_INLINE void operator()(Points& window) const {
    FragmentPair<Operand> rows[2];
    for_each_fragment([&](int warp_tile, int row_block) {
      rows[warp_tile].set(row_block, window.at[warp_tile][row_block]);
    });
    HW_UNROLL
    for (int warp_tile = 0; warp_tile < 2; ++warp_tile) {
      const ComplexA matrix = warp_tiles_.get(warp_tile);
      ComplexA half;
      HW_UNROLL
      for (int row_block = 0; row_block < kWindowRowBlocks; ++row_block) {
        const Numbers z = multiply_each<false>(
            multiply_matrices<false, 2>(matrix, rows[row_block / 2].at[row_block % 2]),
            twiddles_.get(warp_tile * kWindowRowBlocks + row_block));
        half.re.set_pair(row_block, z.re);
        half.im.set_pair(row_block, z.im);
      }
      HW_UNROLL
      for (int row_block = 0; row_block < kWindowRowBlocks; ++row_block)
        window.at[warp_tile][row_block] =
            multiply_matrices<false, 2>(row_blocks_.get(row_block), half);
    }
  }

 private:
  static constexpr int kRadix = BankShape::kRadix;
  static constexpr int kMatrixWords = BankShape{Operand}.matrix_words();
  using ComplexA = Complex<FragmentA<Operand, kRadix>>;

  FragmentArray<ComplexA, 2, false> warp_tiles_;
  FragmentArray<Complex<FragmentB<Operand, kRadix>>, kWindowRowBlocks, false> row_blocks_;
  FragmentArray<Numbers, 2 * kWindowRowBlocks, false> twiddles_;
};

// Neighbouring samples that one lane holds.
struct Neighbours {
  static constexpr int kLength = 4;

  // The first one's index is the sum of a constant, and of what depends on the lane.
  int first;
  int own_offset;
  float re[kLength];
  float im[kLength];
};

// Each stage counts its 32 positions from their middle: 1/2 to 31/2 in the upper warp tile, and the
// negatives of those in the lower one. The lower warp tile of G, and of the twiddles, is then the
// upper one's conjugate. That halves the tensor cores' work and the memory that the tables take.
template <Scalar Operand>
class Ifft {
 public:
  // A part of what a frequency must be multiplied by beforehand, to make up for that centring.
  static HW_INLINE float centring(int frequency, int part) {
    return wave<BankShape::kPoints>(15, 0.5, -(frequency + kRadix * (frequency % kRadix)), part);
  }

  // The whole block calls this, and syncs before it constructs one.
  template <int Threads>
  static HW_INLINE void write_tables(Word* memory) {
    write_table<Operand, 16, kRadix, 2, Threads>(memory, [](int part, int row, int column) {
      return BankShape::kEntry * wave<kRadix>(distance(row), 0.5, -column, part);
    });
    write_fp32_table<2 * kWindowRowBlocks, Threads>(
        memory + ComplexA::kWords, [](int fragment, int row, int slot) {
          const int column = fragment / 2 * 8 + (slot ^ 1);  // Crossed.
          return BankShape::kTwiddle *
                 wave<BankShape::kPoints>(distance(row), 0.5, -column, fragment % 2);
        });
  }

  HW_INLINE explicit Ifft(Word* memory) : twiddles_(memory + ComplexA::kWords) {
    matrix_.load(InShared{memory, 0});
    if constexpr (kHoldsTwiddles) {
      const FragmentArray<Numbers, kWindowRowBlocks, false> table(memory + ComplexA::kWords);
      HW_UNROLL
      for (int row_block = 0; row_block < kWindowRowBlocks; ++row_block)
        twiddles_.put(row_block, table.get(row_block));
    }
  }

  // Takes each fragment from `spectrum(warp_tile, row_block)`. Then calls `ready()`, and
  // `write(run)` for each run of samples.
  template <class Spectrum, class Ready, class Write>
  HW_INLINE void operator()(Spectrum spectrum, Ready ready, Write write) const {
    FragmentPair<Operand> half[2];
    FragmentPair<Operand> rows[2];
    for_each_fragment([&](int warp_tile, int row_block) {
      rows[warp_tile].set(row_block, spectrum(warp_tile, row_block));
    });
    HW_UNROLL
    for (int row_block = 0; row_block < kWindowRowBlocks; ++row_block) {
      if constexpr (!kHoldsTwiddles) ptx::forget_memory();
      const Column z = stage(rows[row_block / 2].at[row_block % 2]);
      const Numbers twiddles = crossed(twiddles_.get(row_block));
      half[0].set(row_block, multiply_each<false>(z.warp_tile[0], twiddles));
      half[1].set(row_block, multiply_each<true>(z.warp_tile[1], twiddles));
    }
    ready();
    HW_UNROLL
    for (int side = 0; side < 2; ++side) {
      const Column row_blocks[] = {stage(half[side].at[0]), stage(half[side].at[1])};
      HW_UNROLL
      for (int block = 0; block < 4; ++block) write(run_of(row_blocks, side, block / 2, block % 2));
    }
  }

 private:
  static constexpr int kRadix = BankShape::kRadix;
  static constexpr bool kHoldsTwiddles = Operand != Scalar::kSplit;
  using ComplexA = Complex<FragmentA<Operand, kRadix>>;

  struct Column {
    Numbers warp_tile[2];
  };

  // The whole part of the position that a warp tile's row stands for. In this order, a lane's two
  // columns of two row blocks are neighbours.
  static HW_INLINE int distance(int slot) { return slot % 8 / 2 * 4 + slot / 8 * 2 + slot % 2; }

  // In the upper or the lower block of a warp tile. On side 1, as in warp tile 1, positions fall.
  static HW_INLINE Neighbours run_of(const Column (&row_blocks)[2], int side, int warp_tile,
                                     int block) {
    const int row = warp_tile == 0 ? 16 + distance(8 * block) : 15 - distance(8 * block);
    const int down = kRadix * distance(lane() / 4);
    const int across = distance(2 * (lane() % 4));
    Neighbours run{kRadix * row + (side == 0 ? 16 : 16 - Neighbours::kLength),
                   (warp_tile == 0 ? down : -down) + (side == 0 ? across : -across)};
    HW_UNROLL
    for (int i = 0; i < Neighbours::kLength; ++i) {
      const int place = side == 0 ? i : Neighbours::kLength - 1 - i;
      run.re[place] = row_blocks[i / 2].warp_tile[warp_tile].re.at[2 * block + i % 2];
      run.im[place] = row_blocks[i / 2].warp_tile[warp_tile].im.at[2 * block + i % 2];
    }
    return run;
  }

  // With G's upper warp tile C + iS, the results are Cz + iSz and Cz - iSz. The tensor cores make
  // one part of each, and the other is what that lacks of 2Cz.
  HW_INLINE Column stage(const Complex<FragmentB<Operand, kRadix>>& z) const {
    const auto plus_product = [](Accumulator sums, const auto& table, const auto& data) {
      HW_UNROLL
      for (int term = Operand == Scalar::kSplit ? 2 : 0; term >= 0; --term)
        add_term(sums, table, data, term);
      return sums;
    };
    const Numbers even{plus_product({}, matrix_.re, z.re), plus_product({}, matrix_.re, z.im)};
    Numbers upper, lower;
    upper.im = plus_product(even.im, matrix_.im, z.re);
    lower.re = plus_product(even.re, matrix_.im, z.im);
    HW_UNROLL
    for (int i = 0; i < 4; ++i) {
      upper.re.at[i] = fmaf(2, even.re.at[i], -lower.re.at[i]);
      lower.im.at[i] = fmaf(2, even.im.at[i], -upper.im.at[i]);
    }
    return {{upper, lower}};
  }

  ComplexA matrix_;
  FragmentArray<Numbers, kWindowRowBlocks, kHoldsTwiddles> twiddles_;
};

}  // namespace halfwave
