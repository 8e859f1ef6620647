// Plans the fused and staged engines of a CPU. Nothing that moves a result's bits depends on the
// number of threads.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "kernels/core/planning/describe.h"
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

// The ways to cut one axis that the CPU's planner tries.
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

// The cycles that the CPU's kernels take, summed over all threads.
struct CpuResults {
  bool result;  // The output or the input's gradient.
  bool grad_taps;
};

class CpuCost {
 public:
  // For passes with this one's tiles and use of lanes, whatever their slices and chunks.
  CpuCost(const CpuTask& task, const CpuPass& pass);

  [[nodiscard]] double cycles(const CpuPass& pass, CpuResults made) const;

 private:
  [[nodiscard]] double transform_cycles(const CpuPass& pass, Role role) const;
  [[nodiscard]] double fused_cycles(const CpuPass& pass, CpuResults made) const;
  [[nodiscard]] double staged_cycles(const CpuPass& pass, CpuResults made) const;
  [[nodiscard]] double slowdown(int64_t complex_vectors) const;

  const CpuTask& task_;
  const Problem& problem_;
  CpuTile tile_;
  double input_;
  double taps_;
  double output_;
};

}  // namespace halfwave
