#include "kernels/core/planning/sharing.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace halfwave {
namespace {

bool is_round(uint64_t size) { return size % 40 == 0 || size >> std::countr_zero(size) < 8; }

// Such as 1:1, 4:3 and 16:9.
bool is_common_aspect(int64_t least, int64_t most) {
  return most <= 4 * std::gcd(least, most) || 9 * most == 16 * least;
}

}  // namespace

bool has_lasting_sizes(const Job& job) {
  // A model that pads for itself has round outputs.
  return job.request.fixed_sizes || std::ranges::all_of(job.problem.axes(), [](const Axis& axis) {
           return is_round(axis.size) || is_round(axis.outputs());
         });
}

double lead_over_shared(const Job& job) {
  constexpr double kLead = 2;
  constexpr int64_t kSmallPlane = 32;  // Shared tiles would be mostly empty.
  const std::span<const Axis> axes = job.problem.axes();
  if (has_lasting_sizes(job)) return 1;
  if (axes.size() == 1) return kLead;
  const auto [least, most] = std::minmax(axes[axes.size() - 2].size, axes.back().size);
  return most <= kSmallPlane || is_common_aspect(least, most) ? 1 : kLead;
}

}  // namespace halfwave
