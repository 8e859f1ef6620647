// What the plane kernel is told at run time. Compiled for host and device.
#pragma once

#include "kernels/plane/shape.h"

namespace halfwave {

// A tensor [items, channels, planes, rows, columns]. Strides count elements.
struct PlaneBatch {
  void* data = nullptr;
  long long item_stride = 0;
  long long channel_stride = 0;
  long long plane_stride = 0;
  int row_stride = 0;
  int column_stride = 0;
  int planes = 0;
  int rows = 0;
  int columns = 0;
};

// Divides numbers under 2^31 with one multiplication.
struct Divisor {
  constexpr explicit Divisor(int divisor = 1) : value(divisor) {
    while (1LL << (shift - 31) < divisor) ++shift;
    factor = static_cast<unsigned>(divide_up(1ULL << shift, divisor));
  }

  // Leaves the quotient in `number`, and returns the remainder.
  constexpr int split(int& number) const {
    const int whole = number;
    number = static_cast<int>(1ULL * static_cast<unsigned>(whole) * factor >> shift);
    return whole - number * value;
  }

  int value;
  int shift = 31;
  unsigned factor = 0;
};

struct PlaneArguments {
  PlaneBatch source;
  PlaneBatch result;
  PlaneBatch input;
  PlaneBatch taps;  // One item, contiguous.
  const void* bias = nullptr;
  // With one slice these have the data's type. With more they are fp32, with an item for each
  // slice, and the caller sums them.
  PlaneBatch grad_taps;
  PlaneBatch grad_bias;
  Divisor tiles_deep{};
  Divisor tiles_down{};
  Divisor tiles_across{};
  int tiles = 0;  // Of all the items.
  int channels = 0;
  Divisor channel_groups{};  // The last may not be full.
  int slices = 1;            // Blocks that share a group's tiles.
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

}  // namespace halfwave
