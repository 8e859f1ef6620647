// Cuts the work of the engines that keep spectra in memory into chunks under the workspace limit.
#pragma once

#include "kernels/choose/plan.h"

namespace halfwave {

// Sets the plan's chunks and workspace. The problem is not empty.
void plan_chunks(const Problem& problem, int64_t limit, Plan& plan);
// The same for a plan with a LinePlan.
void plan_line_chunks(const Problem& problem, int64_t limit, const Device& device, Plan& plan);

// How many of each plane's tiles the plan's workspace holds, in the pass that makes `result`.
int64_t tile_chunk(const Problem& problem, const Plan& plan, Role result);

// Holds values that are not under a scale, such as a gradient that is yet to be folded.
inline Format unscaled_format(const Problem& problem, const Plan& plan) {
  return problem.dtype == kFp64 ? kFp64 : plan.sums;
}

}  // namespace halfwave
