// The family for depthwise images and volumes on tensor cores. kernel.cuh has its main loop.
#pragma once

#include "kernels/core/describe.h"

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
