#pragma once

#include <memory>

#include "kernels/line/launch.h"
#include "tests/kernels/problems.h"

namespace halfwave {

inline Problem causal_lines(int64_t batch, int64_t channels, int64_t size, int64_t taps,
                            Format dtype = kBf16) {
  return {.batch = batch,
          .groups = channels,
          .all_axes = {Axis{.size = size, .taps = taps, .before = taps - 1}},
          .dtype = dtype};
}

// Signals are not promised causality to the bit, so the line kernels may take them.
inline Plan plan_signals(const Problem& problem, std::string_view algorithm,
                         const Device& device = kH200) {
  return plan_for(problem, kAutoForSignals, algorithm, device);
}

// Those that one pass launches on contiguous tensors, or on transposed ones with gates and levels.
inline std::vector<KernelCall> kernels_of(Problem problem, const Plan& plan, LineGoal goal,
                                          const Device& device = kH200, bool transposed = false) {
  // One chunk of one item has the same kernels, and addresses no memory beyond its start.
  problem.batch = 1;
  problem.groups = transposed ? 8 : 1;
  const LineSchedule schedule(problem, std::get<line::Plan>(plan.family), goal, device,
                              int64_t{1} << 36);
  const auto workspace =
      std::make_unique_for_overwrite<std::byte[]>(schedule.workspace_bytes() + 1);
  const LineTensor taps{{.element = scalar_of(problem.dtype), .strides = {0, 0, 1}}};
  const TensorView view{.data = workspace.get(),
                        .element = scalar_of(problem.dtype),
                        .sizes = {1, 1, problem.axes()[0].size},
                        .channel_stride = 1,
                        .strides = {0, 0, 8}};
  const LineTensor lines = transposed ? LineTensor{view, view} : taps;
  std::vector<KernelCall> kernels;
  LineTensors tensors{lines, lines, lines, taps, taps, {}, nullptr, workspace.get()};
  Levels<float> levels{};
  if (transposed) tensors.levels.data = &levels;
  schedule.run(tensors,
               [&](const KernelCall& call, const void* /*arguments*/) { kernels.push_back(call); });
  return kernels;
}

}  // namespace halfwave
