// What the elementwise kernels' host and device code agree on. Compiled for both.
#pragma once

#include "kernels/core/rounding.h"
#include "kernels/core/scalar.h"

namespace halfwave {

struct RoundShape {
  static constexpr int kThreads = 256;
  static constexpr int kValuesPerThread = 16;

  Scalar source;
  Scalar result;
};

template <class Real>
struct RoundingArguments {
  const void* values;
  void* rounded;
  long long count;
  Rounding<Real> rounding;
  bool only_converts;  // The conversion to the result's type does all the rounding.
};

// Adds up [slices, count] fp32 values, of which the first `taps` are one result and the rest
// another.
struct SumArguments {
  static constexpr int kThreads = 128;
  static constexpr int kThreadValues = 4;
  static constexpr int kBlockValues = kThreads * kThreadValues;

  const float* parts = nullptr;
  void* grad_taps = nullptr;
  void* grad_bias = nullptr;
  int slices = 0;
  int taps = 0;
  int count = 0;
  Scalar data = Scalar::kBf16;
};

struct TransposeShape {
  static constexpr int kThreads = 256;
  static constexpr int kSide = 64;  // Of a tile.

  int element = 2;  // In bytes: 2 or 4.
  int read = 1;     // Neighbours that one instruction moves.
  int written = 1;

  // An odd number of words, against bank conflicts.
  [[nodiscard]] constexpr int pitch() const { return kSide + 4 / element; }
};

// From [items, rows, columns] to [items, columns, rows].
struct TransposeArguments {
  struct Matrices {
    void* data = nullptr;
    long long item_stride = 0;
    long long row_stride = 0;
  };

  Matrices source;
  Matrices result;
  int rows = 0;
  int columns = 0;
  Divisor tiles_down{divide_up(rows, TransposeShape::kSide)};
  Divisor tiles_across{divide_up(columns, TransposeShape::kSide)};
};

}  // namespace halfwave
