// The ways to cut one axis that the CPU's planner tries.
#pragma once

#include <vector>

#include "kernels/core/tiling.h"

namespace halfwave {

inline constexpr int64_t kMostCpuPoints = int64_t{1} << 28;

struct CpuAxis {
  AxisTiles tiles;
  int64_t fft_size;
};

// The FFT size is `points` times the length of a complex transform, which is a multiple of
// `multiple`.
struct FftSizeForm {
  int points;
  int multiple;
};

// By rising FFT size. Each is less work than those before it.
std::vector<CpuAxis> cpu_axes(const Axis& axis, bool backward, FftSizeForm form, int lanes);

}  // namespace halfwave
