// Direct sums as products with banded Toeplitz matrices. For each row i of the filter,
//
//   y[rows, :] += x[rows + i, :] T_i        T_i[k, n] = w[i][k - n]
//
// The 8x8 blocks of T_i depend only on their distance from the diagonal, so a row of the filter is
// a few registers. Nothing is scaled or rounded on the way.
#pragma once

#include "kernels/toeplitz/tiles.cuh"

namespace halfwave {

// Word t of a row's band holds the taps at t - 7 and t - 6, so that any lane finds its pair in one.
inline constexpr int kBandStart = 7;

// The rest of a band stays as it was cleared.
template <ToeplitzShape S>
HW_INLINE void put_tap(Word* band, int column, float tap) {
  float none = 0;
  HW_UNROLL
  for (int part = 0; part < S.parts(); ++part) {
    auto* const halves =
        reinterpret_cast<unsigned short*>(band + part * S.filter_words() + kBandStart + column);
    halves[-1] = halves[0] = take_part<S.operand()>(tap, none);
  }
}

// A lane's part of the bands of a filter's rows.
template <ToeplitzShape S>
struct BandsInShared {
  const Word* filter;

  HW_INLINE Word get(int row, int block) const {
    return filter[kBandStart + lane() % 4 * 2 - lane() / 4 + row * S.band_words() + 8 * block];
  }
};

template <ToeplitzShape S>
struct BandsInRegisters {
  Word words[S.row_taps][S.band];

  HW_INLINE void load(BandsInShared<S> bands) {
    HW_UNROLL
    for (int i = 0; i < S.row_taps * S.band; ++i)
      words[i / S.band][i % S.band] = bands.get(i / S.band, i % S.band);
  }
  HW_INLINE Word get(int row, int block) const { return words[row][block]; }
};

template <ToeplitzShape S, class Bands>
HW_INLINE void multiply_bands(const char* windows, const Bands& bands,
                              Accumulator (&sums)[S.tiles.group_rows][S.tiles.blocks],
                              int order = 0) {
  constexpr int kRows = S.tiles.group_rows;
  constexpr int kBlocks = S.tiles.blocks;
  constexpr Interval kLive = S.live_blocks();
  constexpr Interval kLiveRows = S.live_rows();
  constexpr TileLayout kWindow = S.window_layout();
  windows += WarpTiles<S>::template group_start<kWindow>(lane() % 16) + lane() / 16 * 16;
  Word band[kRows][S.band];  // Of the last few rows of the filter.
  const auto take_row = [&](int row) {
    HW_UNROLL
    for (int block = 0; block < S.band; ++block) {
      if (row < S.row_taps) band[row % kRows][block] = bands.get(row, block);
    }
    if (S.compact && (row < kLiveRows.first || row >= kLiveRows.end)) return;
    Word samples[2 * kLive.end];
    HW_UNROLL
    for (int block = kLive.first; block < kLive.end; block += 2) {
      const auto* const own =
          reinterpret_cast<const Word*>(windows + kWindow.offset(row, 8 * block));
      block + 1 < kLive.end ? ptx::load_blocks<false>(samples + 2 * block, own)
                            : ptx::load_two_blocks(samples + 2 * block, own);
    }
    // An mma takes two blocks of the window only as they were loaded together.
    const auto multiply = [&](int own_row, int block, int step, Accumulator& into) {
      const int pair = 2 * step - (block + kLive.first) % 2;
      const int first = greater(pair, greater(kLive.first - block, 0));
      const int end = lesser(pair + 2, lesser(kLive.end - block, S.band));
      if (first >= end) return;
      const Word* const left = samples + 2 * (block + first);
      const Word* const right = band[(row - own_row) % kRows] + first;
      end - first == 2 ? ptx::mma<S.operand(), 16>(into.at, left, right)
                       : ptx::mma<S.operand(), 8>(into.at, left, right);
    };
    constexpr int kSteps = S.band / 2 + 1;
    HW_UNROLL
    for (int i = 0; i < (S.parts() == 1 ? kSteps : 1) * kRows * kBlocks; ++i) {
      const int own_row = i / kBlocks % kRows;
      const int block = i % kBlocks;
      if (row < own_row || row - own_row >= S.row_taps) continue;
      if constexpr (S.parts() == 1) {
        multiply(own_row, block, i / (kRows * kBlocks), sums[own_row][block]);
      } else {
        // A tensor core cuts its sums short, which over many rows would cost fp32 its accuracy.
        Accumulator own;
        HW_UNROLL
        for (int step = 0; step < kSteps; ++step) multiply(own_row, block, step, own);
        HW_UNROLL
        for (int j = 0; j < 4; ++j) sums[own_row][block].at[j] += weight_of(order) * own.at[j];
      }
    }
  };
  if constexpr (kRows > 1) {
    HW_UNROLL
    for (int row = 0; row < S.row_taps + kRows - 1; ++row) take_row(row);
  } else {
    HW_ROLLED
    for (int row = 0; row < S.row_taps; ++row) take_row(row);
  }
}

}  // namespace halfwave
