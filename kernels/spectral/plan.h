// The family that is made of ATen's operators: the vendor engine, and the simulated one where it
// stands for the plane kernel or for none.
#pragma once

#include "kernels/core/planning/describe.h"

namespace halfwave::spectral {

struct Plan {
  Tilings tilings;
  Chunks chunks;
};

// On the plane kernel's tiles, if it has any for the problem.
Plan plan_simulation(const Job& job, const std::optional<Tilings>& tiles);

// How many of each plane's tiles the workspace holds, in the pass that makes `result`.
int64_t tile_chunk(const Job& job, const Plan& plan, Role result);

Supported<Plan> plan(const Job& job);
PerResult<double> cost(const Job& job, const Plan& plan);
void describe(std::ostream& text, const Job& job, const Plan& plan, Role made);
inline int64_t workspace(const Job& /*job*/, const Plan& plan) { return plan.chunks.workspace; }
inline AxisPlans fft_sizes(const Plan& plan, Role made) {
  return plan.tilings.making(made).fft_sizes;
}

}  // namespace halfwave::spectral
