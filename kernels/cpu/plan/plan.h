// Plans the fused and staged engines of a CPU. Nothing that moves a result's bits depends on the
// number of threads.
#pragma once

#include <optional>
#include <string_view>

#include "kernels/core/describe.h"
#include "kernels/cpu/plan/pass.h"

namespace halfwave {

struct CpuTask {
  const Problem& problem;
  int lanes;
  int cache_bytes;
  int64_t workspace_limit;
  std::optional<LaneUse> use{};  // None for the quickest.
};

namespace cpu {

struct Plan {
  CpuPass forward;
  CpuPass backward;
  // Where padding repeats samples, the input's gradient is made with its padding, in fp32, for so
  // many items at a time.
  int64_t padded_items = 0;
  int64_t padded_bytes = 0;
  int64_t workspace_limit = 0;

  [[nodiscard]] Tilings tilings() const {
    return {.by_role = {backward.tiling, backward.tiling, forward.tiling}, .joint_gradients = true};
  }
  // As many of the threads as have work, and room within the limit.
  [[nodiscard]] int workers(const Problem& problem, const CpuPass& pass, int threads) const;
  [[nodiscard]] int64_t workspace(const Problem& problem, const CpuPass& pass, int threads) const;
};

Supported<Plan> plan(const Job& job);
PerResult<double> cost(const Job& job, const Plan& plan);
void describe(std::ostream& text, const Job& job, const Plan& plan, Role made);
int64_t workspace(const Job& job, const Plan& plan);
inline AxisPlans fft_sizes(const Plan& plan, Role made) {
  return plan.tilings().making(made).fft_sizes;
}

}  // namespace cpu

// Whether the layer is depthwise, and a tile of it can stay in the cache.
bool suits_cpu_fused(const Problem& problem);

// Why the kernels cannot serve a problem, or nothing if they can.
std::string_view cpu_unsupported_reason(const Problem& problem);

// Nothing if no tile fits in the workspace limit.
std::optional<cpu::Plan> plan_cpu(const CpuTask& task);

// To make one result alone.
double cpu_seconds(const CpuTask& task, const cpu::Plan& plan, Role made, int threads);

}  // namespace halfwave
