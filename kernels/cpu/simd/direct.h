// The inner loops of the check and the repair, for floats and for doubles.
#pragma once

#include "kernels/cpu/simd/vector.h"

namespace halfwave::cpu::HALFWAVE_SET {

template <class Real>
void correlate_block(const Real* window, int pitch, const Real* taps, int rows, int columns,
                     Real* sums) {
  constexpr int kSide = Blocks::kSide;
  constexpr int kWidth = std::min<int>(kSide, sizeof(Vector) / sizeof(Real));
  using Run = typename VectorOf<Real, kWidth>::Type;
  for (int first = 0; first < kSide; first += kWidth) {
    Run runs[kSide] = {};
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column) {
        const Real tap = taps[row * columns + column];
        HW_UNROLL
        for (int i = 0; i < kSide; ++i) {
          Run samples;
          std::memcpy(&samples, window + (row + i) * pitch + column + first, sizeof(samples));
          runs[i] += samples * tap;
        }
      }
    }
    HW_UNROLL
    for (int i = 0; i < kSide; ++i) {
      Run total;
      std::memcpy(&total, sums + i * kSide + first, sizeof(total));
      total += runs[i];
      std::memcpy(sums + i * kSide + first, &total, sizeof(total));
    }
  }
}

// `taps` has zeros after them, up to a whole vector.
template <class Real>
void count_taps(const Real* taps, int count, TapCounts<Real>& counts) {
  constexpr int kWidth = sizeof(Vector) / sizeof(Real);
  using Run = RunOf<Real>;
  const Run zero{};
  const Run one = zero + 1;
  const Run whole = zero + kOnlyIntegers<Real>;
  Run l1{}, squares{}, positives{}, negatives{}, fractions{};
  for (int i = 0; i < count; i += kWidth) {
    Run run;
    std::memcpy(&run, taps + i, sizeof(run));
    const Run size = run < zero ? -run : run;
    const Run capped = size < whole ? size : whole;
    l1 += size;
    squares += size * size;
    positives = run > zero ? positives + one : positives;
    negatives = run < zero ? negatives + one : negatives;
    fractions = capped + whole - whole != capped ? one : fractions;
  }
  const auto total = [](const Run& run) {
    Real sum = 0;
    HW_UNROLL
    for (int i = 0; i < kWidth; ++i) sum += run[i];
    return sum;
  };
  using Counts = TapCounts<Real>;
  const Real above = total(positives);
  const Real below = total(negatives);
  counts = counts + Counts{total(l1), total(squares), static_cast<unsigned>(above + below),
                           (above > 0) * Counts::kPositive | (below > 0) * Counts::kNegative |
                               (total(fractions) > 0) * Counts::kFraction};
}

// Whether no magnitude is under the floor. `values` has room up to a whole vector.
template <class Real>
bool all_reach(const Real* values, int count, Real floor) {
  int short_of_it = 0;
  constexpr int kWidth = sizeof(Vector) / sizeof(Real);
  using Run = RunOf<Real>;
  Run least = Run{} + floor;
  for (int i = 0; i < count; i += kWidth) {
    Run run;
    std::memcpy(&run, values + std::min(i, std::max(count - kWidth, 0)), sizeof(run));
    run = run < Run{} ? -run : run;
    least = run < least ? run : least;
  }
  for (int i = 0; i < std::min(count, kWidth); ++i) short_of_it += least[i] < floor;
  return short_of_it == 0;
}

template <class Real>
inline constexpr DirectKernels<Real> kDirectKernels{correlate_block<Real>, count_taps<Real>,
                                                    all_reach<Real>};

}  // namespace halfwave::cpu::HALFWAVE_SET
