// The length of each axis's transform, and its split into stages.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <vector>

#include "kernels/core/problem.h"

namespace halfwave {

// The largest real matrix that one stage applies.
inline constexpr int kMaxStageSize = 128;
// The most points in the transform of one channel.
inline constexpr int64_t kMaxPoints = int64_t{1} << 31;

struct AxisPlan {
  int64_t fft_size = 1;
  // For transforms by matrices: the complex radices, whose product is half the FFT size.
  int stages = 0;
  std::array<int, 5> radices{};
  // The transform is complex: only the last axis is halved, and the others are cyclic.
  bool complex = false;

  auto operator<=>(const AxisPlan&) const = default;
};

using AxisPlans = std::array<AxisPlan, kMaxRank>;

// The planners below throw for such a problem.
bool has_too_many_points(const Problem& problem);

// For tensor cores: the fewest stages, and then the smallest FFT size that their tiles allow.
AxisPlans plan_matrix_axes(const Problem& problem);

// The first even size with no prime factor above 7.
int64_t smooth_fft_size(int64_t shortest);

// For an FFT library: those, or powers of two.
AxisPlans plan_library_axes(const Problem& problem, bool powers_of_two);

inline std::vector<int64_t> fft_sizes_of(const Problem& problem, const AxisPlans& axes) {
  std::vector<int64_t> fft_sizes(problem.rank);
  for (int i = 0; i < problem.rank; ++i) fft_sizes[i] = axes[i].fft_size;
  return fft_sizes;
}

// The points in the transform of one channel.
inline int64_t point_count(const AxisPlans& axes) {
  return axes[0].fft_size * axes[1].fft_size * axes[2].fft_size;
}

// A plane is scaled so that its peak lies in [2^e, 2^(e+1)) for this e. Its L2 norm is then under
// 2^15 at every stage, so fp16 cannot overflow.
int peak_exponent(const Problem& problem, const AxisPlans& axes);

}  // namespace halfwave
