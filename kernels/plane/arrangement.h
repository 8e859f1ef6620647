// Plans one launch of the fused kernel on given tiles: its shape, its blocks and its grid.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "kernels/core/device.h"
#include "kernels/core/tiling.h"
#include "kernels/plane/arguments.h"

namespace halfwave {

// All that a compiled kernel depends on. Problems of one size class give equal values.
struct PlaneKernel {
  PlaneShape shape;
  // A tile's, down and across. A whole one with zero padding is the largest of its size class.
  std::array<Axis, 2> axes;
};

struct PlaneLaunch {
  PlaneKernel kernel;
  PlaneArguments arguments;  // All but the tensors.
  double seconds = 0;        // Estimated.

  [[nodiscard]] int64_t blocks() const {
    return int64_t{arguments.channel_groups.value} * arguments.slices;
  }
};

struct PlaneTask {
  Problem problem;
  Format precision;
  PlanePass pass;
  Device device;
  // The bytes, up to 16, to which every row, or every channels-last pixel, is aligned.
  int alignment = 16;
};

// The kernel, before its blocks are arranged.
PlaneKernel plane_kernel(const PlaneTask& task, const Tiling& tiling);

// The fastest arrangement that fits the card. Whether there is one depends on shared memory alone,
// and so not on the alignment or on the size of an axis that is cut.
std::optional<PlaneLaunch> plan_plane(const PlaneTask& task, const Tiling& tiling);

}  // namespace halfwave
