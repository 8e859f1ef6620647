// What the plane kernel is told at run time. Compiled for host and device.
#pragma once

#include "kernels/core/levels.h"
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
  Levels<float>* levels = nullptr;  // [channels, tiles]
  // [channels, terms]: those of the tiles, and then one for each warp that writes a gradient.
  TapsLevels<float>* taps_levels = nullptr;
  int terms = 0;
  Divisor tiles_deep{};
  Divisor tiles_down{};
  Divisor tiles_across{};
  int tiles = 0;  // Of all the items.
  int channels = 0;
  Divisor channel_groups{};  // The last may not be full.
  int slices = 1;            // Blocks that share a group's tiles.
};

}  // namespace halfwave
