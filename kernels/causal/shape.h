// What the causal kernels' host and device code agree on. Compiled for both.
#pragma once

#include "kernels/core/causal/level.h"

namespace halfwave::causal {

// The kernel that sums the head on tensor cores. It folds each line into rows.
struct HeadShape {
  static constexpr int kLogRow = 6;
  static constexpr int kRow = 1 << kLogRow;  // Samples.
  static constexpr int kLongestAtOnce = 10;  // Rows of lags that are not worth adding up apart.
  // Results pass through shared memory so many rows at a time, at a pitch with no bank conflicts.
  static constexpr int kResultRows = 32;
  static constexpr int kResultPitch = kRow + 4;

  SumKind kind;
  bool repairs = false;   // It redoes the results that are NaNs, with all the taps.
  int source_vector = 1;  // Neighbours that one instruction moves.
  int result_vector = 1;
  bool masks = false;  // Rows of other sequences are within reach, with no gap between.
  int warp_groups = 1;
  int log_items = 0;    // Of a block's.
  int window_rows = 0;  // The most that a block has, in all its items.
  int lag_rows = 0;     // The most rows that add to one.

  // What one 16-bit operand cannot hold is a sum of bf16 parts.
  [[nodiscard]] constexpr Scalar operand() const {
    const bool whole = kind.source == kind.taps && !kind.source_gate;
    return whole && kind.source == Scalar::kFp16 ? Scalar::kFp16 : Scalar::kBf16;
  }
  [[nodiscard]] constexpr int parts_of(Scalar element) const {
    return element == operand() ? 1 : element == Scalar::kFp16 ? 2 : 3;
  }
  [[nodiscard]] constexpr int source_parts() const {
    return lesser(parts_of(kind.source) + (kind.source_gate ? 1 : 0), 3);
  }
  [[nodiscard]] constexpr int tap_parts() const { return parts_of(kind.taps); }
  // The products of parts i and j have the order i + j, and those beyond 2 are left out.
  [[nodiscard]] constexpr int orders() const { return lesser(source_parts() + tap_parts() - 1, 3); }
  [[nodiscard]] constexpr int products() const {
    return lesser(source_parts() * tap_parts(), source_parts() + tap_parts());
  }
  // A tensor core cuts its sums short, so it adds up only this many rows of lags.
  [[nodiscard]] constexpr int lags_at_once() const {
    return orders() > 1 ? 1 : kTermsAtOnce / kRow;
  }
  [[nodiscard]] constexpr bool sums_at_once() const {
    return orders() == 1 && lag_rows <= kLongestAtOnce;
  }
  [[nodiscard]] constexpr int threads() const { return 128 * warp_groups; }

  // Shared memory, in words: a vote for each warp, each warp group's results, each part's samples,
  // each part's taps, and where sequences are packed a piece for each row.
  //
  // A plane has eight samples of each row, after a row of zeros. Its pitch puts what neighbouring
  // threads write in different banks.
  static constexpr int kResultsStart = 32;
  [[nodiscard]] constexpr int window_start() const {
    return kResultsStart + warp_groups * kResultRows * kResultPitch;
  }
  [[nodiscard]] constexpr int plane_words() const {
    return 4 * (round_up(window_rows, 8) + greater((8 << log_items) / threads(), 1));
  }
  [[nodiscard]] constexpr int window_words() const { return kRow / 8 * plane_words(); }
  [[nodiscard]] constexpr int band_words() const { return (lag_rows + 1) * kRow + 4; }
  [[nodiscard]] constexpr int bands_start() const {
    return window_start() + source_parts() * window_words();
  }
  [[nodiscard]] constexpr int pieces_start() const {
    return bands_start() + tap_parts() * band_words();
  }
  [[nodiscard]] constexpr int shared_bytes() const {
    return 4 * pieces_start() + (kind.packed ? (window_rows >> log_items) * int{sizeof(Piece)} : 0);
  }
};

// A block takes some rows of the results, in some items of one channel.
struct HeadArguments {
  Sum sum;
  int rows = 0;  // Of a line.
  int block_rows = 0;
  Divisor row_blocks{};
  Divisor item_blocks{};
  // Zeros before the first tap, which align the results' rows with the source's, `shift` rows on.
  int lead = 0;
  int shift = 0;
  int lag_rows = 0;
  int gap = 0;  // Empty rows after each packed sequence.
};

// The kernel that sums the head term by term.
struct TermsShape {
  static constexpr int kThreads = 128;

  SumKind kind;
  bool repairs = false;
  int lanes = 1;  // That share a result: 1 or 32.
};

struct TermsArguments {
  Sum sum;
  int warps_a_line = 0;
};

// From a caller's `count` offsets to those of Sequences, with 0 before them and the length after.
struct OffsetsArguments {
  const void* given = nullptr;
  int* offsets = nullptr;
  bool wide = false;  // They are 64-bit.
  int count = 0;
  int length = 0;
  bool backward = false;

  [[nodiscard]] constexpr int clamped(int index) const {
    if (index == 0 || index > count) return index == 0 ? 0 : length;
    const long long offset = wide ? static_cast<const long long*>(given)[index - 1]
                                  : static_cast<const int*>(given)[index - 1];
    return offset < 0 ? 0 : offset < length ? static_cast<int>(offset) : length;
  }
  constexpr void put(int index, int offset) const {
    offsets[backward ? count + 1 - index : index] = backward ? length - offset : offset;
  }
};

// The kernels of a level. Each sets the members that it needs.
struct LevelShape {
  static constexpr int kProductThreads = 128;
  static constexpr int kGradientThreads = 256;
  static constexpr int kReductionBytes = 256;

  Scalar transform = Scalar::kFp32;
  int log_size = 0;
  bool gradient = false;
  bool packed = false;
  Scalar element = Scalar::kFp32;  // Of the lines that it reads or writes.
  int stride = 1;
  bool of_filter = false;
  bool gate = false;
  bool rounds = false;
  bool shares_tile = false;  // A block's warps take every fourth sequence for one tile.
  int tile = 8;              // Slots whose products a thread makes together.

  [[nodiscard]] constexpr int size() const { return 1 << log_size; }
  // A team of threads transforms a chunk, and each holds 2^log_radix of its points.
  [[nodiscard]] constexpr int log_radix() const {
    return transform == Scalar::kFp64 || log_size < 9 ? 3 : 4;
  }
  [[nodiscard]] constexpr int team() const { return size() >> log_radix(); }
  [[nodiscard]] constexpr int teams() const { return team() == 32 ? 4 : 1; }
  [[nodiscard]] constexpr int exchange_points() const { return size() + team(); }
  [[nodiscard]] constexpr int shared_bytes() const {
    return kReductionBytes + teams() * exchange_points() * 2 * scalar_bytes(transform);
  }
};

// The work is [items, channels, slots] chunks, or for the products tiles of slots.
struct LevelArguments {
  Level level;
  int units = 0;
  int grid = 0;  // The blocks that run at once.
  Divisor slots{};
  Divisor items{};

  struct Unit {
    int item;
    int channel;
    int slot;
  };

  // A channel's items are neighbours, since they may share their filter.
  [[nodiscard]] constexpr Unit unit(int index) const {
    const int slot = slots.split(index);
    const int item = items.split(index);
    return {item, index, slot};
  }
};

}  // namespace halfwave::causal
