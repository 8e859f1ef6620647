// The family that is torch's own convolution. It has nothing to plan, and only a cost.
#pragma once

#include "kernels/core/describe.h"
#include "kernels/direct/model.h"

namespace halfwave::direct {

struct Plan {};

inline Supported<Plan> plan(const Job& job) {
  if (job.precision != job.problem.dtype) return "it computes in the tensors' own precision";
  return Plan{};
}

inline PerResult<double> cost(Job job, const Plan& /*plan*/) {
  if (job.device.gpu) return gpu_direct_seconds(job);
  // torch has vectors where we use none.
  job.device.vector_lanes = std::max(job.device.vector_lanes, 4);
  return cpu_direct_seconds(job);
}

inline void describe(std::ostream& /*text*/, const Job& /*job*/, const Plan& /*plan*/,
                     Role /*made*/) {}
inline int64_t workspace(const Job& /*job*/, const Plan& /*plan*/) { return 0; }
inline AxisPlans fft_sizes(const Plan& /*plan*/, Role /*made*/) { return {}; }

}  // namespace halfwave::direct
