// What the check of one result is given. Its rule is in noise.h. Compiled for host and device.
#pragma once

#include "kernels/core/direct_sum.h"

namespace halfwave {

// Which tiles make the results on one axis.
struct TileAxis {
  constexpr TileAxis() = default;
  // With no step, one tile makes them all.
  constexpr TileAxis(Window window, int tiles, int spacing = 1)
      : window(window), tiles(tiles), spacing(spacing), step(greater(window.step, 1)) {}

  // It may visit neighbours too.
  template <class Visit>
  constexpr void for_each_tile(Interval results, Visit visit) const {
    const int first = results.first * spacing - window.first;
    const int last = (results.end - 1) * spacing - window.first;
    const int phases = window.phases;
    const auto run_of = [&](int position) {
      step.split(position);
      return position * phases;
    };
    Interval among{0, 1};
    // Of very many phases, the results have only their own.
    const bool few = tiles > 1 && phases > 1 && window.phase_step == 1 && first >= 0 &&
                     last - first < phases - 1;
    if (few) {
      among = {first, last + 1};
    } else if (tiles > 1) {
      among = {run_of(greater(first - (phases - 1) * window.phase_step, 0)),
               lesser(run_of(greater(last, 0)) + phases, tiles)};
    }
    HW_ROLLED
    for (int i = among.first; i < among.end; ++i)
      visit(few ? lesser(run_of(i - i % phases) + i % phases, tiles - 1) : i);
  }

  Window window;
  int tiles = 1;
  int spacing = 1;  // Of the results among the window's positions.
  Divisor step{};
};

// What matters of the taps that make one channel of a result.
template <class Real>
struct FilterTraits {
  enum Kind : unsigned char { kMixedSigns, kOneSign, kMaskOrCount, kNotFinite };

  Real l1;
  Real l2;
  Kind kind;
  unsigned zeros;  // Where they may be a mask.
};

// The least sizes at which results are right, for levels of 1.
struct Margins {
  float block = 0;   // A block's root mean square, for those norms.
  float sample = 0;  // One sample, for that peak.
  float bias = 0;    // A block's again, for a bias that is added after the sum is rounded.
};

// For the weight's gradient a block is a whole filter, and `levels` has TapsLevels, with a column
// for each term.
struct Check {
  DirectSum sum;
  SumTensor levels;  // Its depth, rows and columns count tiles.
  TileAxis depth;
  TileAxis down;
  TileAxis across;
  int terms = 0;
  int meeting_taps = 0;  // Of a filter's gradient: those that ever meet the input.
  Divisor filter_rows{};
  Divisor filter_columns{};
  Margins margins;
  void* traits = nullptr;  // For each channel of the result.
  bool may_mask = false;
  // The filters, with the taps that join two channels as one row, in the order of memory. Rows that
  // follow each other are one.
  SumTensor runs;
  int run_count = 1;  // In a filter.
  Divisor run_taps{};
};

// A gate can take away the loud samples of a block and leave its noise, so they are judged
// together.
enum class Gating : unsigned char {
  kNone,
  kApplied,
  kLater,  // The result's gate is given, but the caller is yet to multiply by it.
};

}  // namespace halfwave
