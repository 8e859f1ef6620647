// The family for depthwise images and volumes on tensor cores. kernel.cuh has its main loop.
#pragma once

#include <optional>
#include <string_view>

#include "kernels/core/planning/describe.h"

namespace halfwave::plane {

struct Plan {
  Tilings tilings;
};

Supported<Plan> plan(const Job& job);
PerResult<double> cost(const Job& job, const Plan& plan);
void describe(std::ostream& text, const Job& job, const Plan& plan, Role made);
inline int64_t workspace(const Job& /*job*/, const Plan& /*plan*/) { return 0; }
inline AxisPlans fft_sizes(const Plan& plan, Role made) {
  return plan.tilings.making(made).fft_sizes;
}

}  // namespace halfwave::plane

namespace halfwave {

// In values, times the dilation down: the kernel counts the bytes of a few rows in 32 bits.
inline constexpr int64_t kLongestRow = int64_t{1} << 26;

// Why no tiles can serve the problem on any card, or nothing if some may.
std::string_view tiling_unsupported_reason(const Problem& problem);

// The fastest tiles that fit the card, if any do. For `lead`, see core/planning/sharing.h.
std::optional<Tilings> plan_tiles(const Problem& problem, Format precision, const Device& device,
                                  double lead);

}  // namespace halfwave
