// Plans the fused and staged engines of a CPU. Nothing that moves a result's bits depends on the
// number of threads.
#pragma once

#include <optional>
#include <string_view>

#include "kernels/cpu/plan/pass.h"

namespace halfwave {

struct CpuTask {
  const Problem& problem;
  int lanes;
  int cache_bytes;
  int64_t workspace_limit;
  std::optional<LaneUse> use{};  // None for the quickest.
};

struct CpuPlan {
  CpuPass forward;
  CpuPass backward;
  // Where padding repeats samples, the input's gradient is made with its padding, in fp32, for so
  // many items at a time.
  int64_t padded_items = 0;
  int64_t padded_bytes = 0;
  int64_t workspace_limit = 0;

  // As many of the threads as have work, and room within the limit.
  [[nodiscard]] int workers(const Problem& problem, const CpuPass& pass, int threads) const;
  [[nodiscard]] int64_t workspace(const Problem& problem, const CpuPass& pass, int threads) const;
};

// Whether the layer is depthwise, and a tile of it can stay in the cache.
bool suits_cpu_fused(const Problem& problem);

// Why the kernels cannot serve a problem, or nothing if they can.
std::string_view cpu_unsupported_reason(const Problem& problem);

// Nothing if no tile fits in the workspace limit.
std::optional<CpuPlan> plan_cpu(const CpuTask& task);

// To make one result alone.
double cpu_seconds(const CpuTask& task, const CpuPlan& plan, Role made, int threads);

}  // namespace halfwave
