// What the diagonal kernel's host and device code agree on. Compiled for both.
#pragma once

#include "kernels/core/scalar.h"

namespace halfwave {

// A line is cut into rows of `size` samples, and a row into segments. A lane sums one row.
struct DiagonalShape {
  static constexpr int kSegment = 16;
  static constexpr int kLargestSize = 256;

  int size = kSegment;  // A multiple of kSegment.
  Scalar result = Scalar::kFp32;
  // The result's channels are neighbours in memory, so a block takes a sector's worth of them.
  bool transposed = false;

  [[nodiscard]] constexpr int filters() const { return transposed ? 16 : 1; }
  [[nodiscard]] constexpr int segments() const { return size / kSegment; }
  // Each warp takes an early segment and a late one, so that all have the same work.
  [[nodiscard]] constexpr int warps_a_row() const { return divide_up(segments(), 2); }
  [[nodiscard]] constexpr int rows() const { return 32 * (8 / warps_a_row()); }
  [[nodiscard]] constexpr int warps() const { return rows() / 32 * warps_a_row(); }
  [[nodiscard]] constexpr int threads() const { return 32 * warps(); }
  // An odd number of vectors, so that the lanes' rows fall in different banks.
  [[nodiscard]] constexpr int row_stride() const { return size + 4; }
  [[nodiscard]] constexpr int shared_bytes() const {
    return 4 * (filters() + rows()) * row_stride();
  }
};

// What one level of squares adds. Of every 2^step_log rows of a line, the first 2^size_log act on
// as many after them.
struct DiagonalLevel {
  const float* parts = nullptr;  // [items, steps in a line, filters, size << size_log]
  int size_log = 0;
  int step_log = 0;
};

// Of a tensor [items, channels, length], in elements.
struct DiagonalStrides {
  long long item = 0;
  long long channel = 0;
  long long sample = 1;
};

// Tensors with no strides are contiguous.
struct DiagonalArguments {
  static constexpr int kMostLevels = 16;

  const float* lines = nullptr;  // [filters, items, line_rows, size]
  const float* taps = nullptr;   // [filters, size]
  const void* gate = nullptr;    // Of the result's type and sizes, if there is one.
  void* result = nullptr;        // [items * filters / channels, channels, length]
  DiagonalStrides gate_strides;
  DiagonalStrides result_strides;
  int channels = 0;
  int filters = 0;
  int items = 0;
  int line_rows = 0;
  int length = 0;
  int level_count = 0;
  DiagonalLevel levels[kMostLevels] = {};

  [[nodiscard]] constexpr int row_groups(DiagonalShape shape) const {
    return divide_up(items * line_rows, shape.rows() / shape.filters());
  }
  [[nodiscard]] constexpr int filter_groups(DiagonalShape shape) const {
    return divide_up(filters, shape.filters());
  }
};

}  // namespace halfwave
