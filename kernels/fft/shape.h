// What the FFT kernel's host and device code agree on. Compiled for both.
//
// A pass reads [items, points, later, inner], transforms the axis of `points`, and writes
// [items, later, points, inner]. That is a step of Stockham's algorithm, so the last pass, whose
// `later` is 1, leaves the frequencies in order. A column is all the points at one other index.
//
// On the chip, a point's index is a number with a digit for each stage. A stage replaces its own
// digit of the position by a digit of the frequency, in place in shared memory.
#pragma once

#include "kernels/core/scalar.h"

namespace halfwave {

inline constexpr int kMostFftStages = 4;
inline constexpr int kLargestFftRadix = 32;

// Where a butterfly's first point lies, or how far a digit moves it.
struct FftPlace {
  unsigned shared = 0;     // In words, each a complex number.
  unsigned column = 0;     // Within the block.
  unsigned position = 0;   // Made of the later stages' digits.
  unsigned frequency = 0;  // Made of the earlier stages' digits.
};

// Numbers a stage's butterflies by the other stages' digits and the column, the fastest first.
struct FftWalk {
  int digits = 0;
  unsigned count = 1;
  unsigned extent[kMostFftStages] = {};
  FftPlace step[kMostFftStages] = {};

  constexpr void add(unsigned size, FftPlace place) {
    extent[digits] = size;
    step[digits++] = place;
    count *= size;
  }

  template <int Digit = 0>
  [[nodiscard]] constexpr FftPlace at(unsigned butterfly) const {
    FftPlace rest;
    if constexpr (Digit + 1 < kMostFftStages) {
      if (Digit + 1 < digits) {
        rest = at<Digit + 1>(butterfly / extent[Digit]);
        butterfly %= extent[Digit];
      }
    }
    const FftPlace own = step[Digit];
    return {rest.shared + butterfly * own.shared, rest.column + butterfly * own.column,
            rest.position + butterfly * own.position, rest.frequency + butterfly * own.frequency};
  }
};

// Four lanes share a butterfly, and each holds one of its points in each 8x8 block.
struct FftStage {
  static constexpr int kUnit = 16;  // The butterflies of one product.
  static constexpr int kOwn = 2;    // Those of a lane.

  int radix = 1;
  int vector = 1;  // 2 if a lane's butterflies are neighbours in memory.
  int pitch = 0;   // Of this stage's digit in shared memory.
  // Whether a lane's points are neighbours, or every fourth. Bank conflicts decide.
  bool reads_runs = false;
  bool writes_runs = false;

  [[nodiscard]] constexpr int blocks() const { return divide_up(radix, 4); }

  // At or beyond `radix`, the point is padding.
  [[nodiscard]] constexpr int point(bool runs, int quarter, int block) const {
    return runs ? quarter * blocks() + block : 4 * block + quarter;
  }

  // A warp takes a unit of butterflies at a time. This is the `index`th of a lane in `row`.
  [[nodiscard]] constexpr unsigned butterfly(unsigned unit, unsigned row, int index) const {
    return unit * kUnit + (vector == 2 ? 2 * row + index : row + 8 * index);
  }
};

struct FftPass {
  int stages = 0;
  FftStage stage[kMostFftStages] = {};
  int later = 1;
  int inner = 1;
  Scalar source = Scalar::kFp16;
  Scalar operand = Scalar::kFp16;
  Scalar result = Scalar::kFp16;
  int columns = 1;  // Of a block.
  // A lane takes the same butterflies in this many columns, with one set of twiddles.
  int repeats = 1;
  int column_pitch = 0;
  int warps = 1;
  int blocks_per_multiprocessor = 1;

  // Of the stages from `first` up to `last`.
  [[nodiscard]] constexpr int product(int first, int last) const {
    int points = 1;
    for (int i = first; i < last; ++i) points *= stage[i].radix;
    return points;
  }

  [[nodiscard]] constexpr int points() const { return product(0, stages); }
  [[nodiscard]] constexpr int columns_an_item() const { return later * inner; }
  [[nodiscard]] constexpr int threads() const { return 32 * warps; }

  [[nodiscard]] constexpr int shared_bytes() const {
    return stages == 1 ? 0 : 4 * greater(columns * column_pitch, stage[0].radix * stage[0].pitch);
  }

  // Neighbouring butterflies are neighbours in the result if the stage is the last, and else in
  // the source and in shared memory.
  [[nodiscard]] constexpr bool columns_first(int index) const {
    return (index == stages - 1 ? inner : columns_an_item()) > 1;
  }

  [[nodiscard]] constexpr FftWalk walk(int index) const {
    const bool last = index == stages - 1;
    const FftPlace column{static_cast<unsigned>(column_pitch), 1};
    FftWalk walk;
    if (columns_first(index)) walk.add(columns / repeats, column);
    for (int i = 0; i < stages; ++i) {
      const int other = last ? i : stages - 1 - i;
      if (other == index) continue;
      const unsigned position = other > index ? product(other + 1, stages) : 0;
      const unsigned frequency = other < index ? product(0, other) : 0;
      walk.add(stage[other].radix,
               {static_cast<unsigned>(stage[other].pitch), 0, position, frequency});
    }
    if (!columns_first(index)) walk.add(columns / repeats, column);
    return walk;
  }

  [[nodiscard]] constexpr int units(int index) const {
    return divide_up(columns / repeats * points() / stage[index].radix, FftStage::kUnit);
  }

  // A block asks L2 for the source of one about 2 MB later. With one stage that only slows it.
  [[nodiscard]] constexpr int blocks_ahead() const {
    return stages == 1 ? 0 : (1 << 20) / (columns * points() * scalar_bytes(source));
  }

  // The units that a warp of the first stage loads before it uses any.
  [[nodiscard]] constexpr int fetched_units() const {
    const int words = repeats * FftStage::kOwn * stage[0].blocks() * scalar_bytes(source) / 2;
    const int rounds = divide_up(units(0), warps);
    return divide_up(rounds, divide_up(rounds, greater(48 / words, 1)));
  }
};

// The tensors are contiguous and aligned to 16 bytes. A pass whose `later` is 1 can work in place.
struct FftArguments {
  const void* source = nullptr;
  void* result = nullptr;
  // If given, an fp32 source is scaled by its peak, and an fp32 result is scaled back.
  const float* peaks = nullptr;
  long long items = 0;
  long long items_a_peak = 1;
  bool inverse = false;
  float gains[kMostFftStages] = {};  // What each stage's results are multiplied by.
};

// A scaled peak lies in [2^kFftPeakExponent, 2^(kFftPeakExponent + 1)).
inline constexpr int kFftPeakExponent = 14;

}  // namespace halfwave
