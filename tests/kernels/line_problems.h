#pragma once

#include "kernels/plan/line_schedule.h"
#include "tests/kernels/problems.h"

namespace halfwave {

inline Problem causal_lines(int64_t batch, int64_t channels, int64_t size, int64_t taps,
                            Format dtype = kBf16) {
  return {.batch = batch,
          .groups = channels,
          .all_axes = {Axis{.size = size, .taps = taps, .before = taps - 1}},
          .dtype = dtype};
}

// Those that one pass launches on contiguous tensors.
inline std::vector<LineKernel> kernels_of(Problem problem, const Plan& plan, LineGoal goal,
                                          const Device& device = kH100) {
  // One channel of one item has the same kernels, and addresses no memory beyond its start.
  problem.batch = problem.groups = 1;
  const LineSchedule schedule(problem, plan.line.value(), goal, device, plan.workspace);
  std::vector<char> workspace(schedule.workspace_bytes());
  const LineTensor lines{{}, problem.dtype};
  std::vector<LineKernel> kernels;
  schedule.run({lines, lines, lines, lines, lines, nullptr, workspace.data()},
               [&](const LineLaunch& launch) { kernels.push_back(launch.kernel); });
  return kernels;
}

}  // namespace halfwave
