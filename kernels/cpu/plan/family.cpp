#include "kernels/cpu/plan/family.h"

#include <ostream>

#include "kernels/cpu/plan/plan.h"

namespace halfwave {

std::string_view on_cpu(const Task& task, Plan& plan) {
  const auto& [problem, request, device] = task;
  if (plan.precision != kFp32) return "a CPU has only fp32 operands: any other needs a GPU";
  if (const std::string_view why = cpu_unsupported_reason(problem); !why.empty()) return why;
  if (problem.empty()) return {};

  CpuTask own{problem, device.vector_lanes, device.cache_bytes, request.workspace_limit};
  if (plan.engine == Engine::kFused && !suits_cpu_fused(problem)) {
    return problem.depthwise() ? "the filter is too long for tiles that fit in the cache"
                               : "it takes only depthwise convolutions";
  }
  if (plan.engine == Engine::kStaged && suits_cpu_fused(problem)) {
    if (!request.engine) return "the fused engine is quicker";
    own.use = problem.rank == 1 ? LaneUse::kSamples : LaneUse::kChannels;
  }
  const std::optional<CpuPlan> cpu = plan_cpu(own);
  if (!cpu) return "no tile of this filter fits in the workspace limit";

  plan.cpu = std::make_shared<CpuPlan>(*cpu);
  plan.tilings =
      Tilings{.by_role = {cpu->backward.tiling, cpu->backward.tiling, cpu->forward.tiling},
              .joint_gradients = true};
  plan.axes = cpu->forward.tiling.fft_sizes;
  plan.workspace = std::max(cpu->workspace(problem, cpu->forward, request.threads),
                            cpu->workspace(problem, cpu->backward, request.threads));
  for (const Role made : kResults)
    plan.seconds[made] = cpu_seconds(own, *cpu, made, request.threads);
  return {};
}

void write_cpu_plan(std::ostream& text, const Plan& plan, Role made) {
  const CpuPass& pass = made == Role::kOutput ? plan.cpu->forward : plan.cpu->backward;
  text << "\n  vectors: " << pass.lanes << " floats, across ";
  if (pass.use == LaneUse::kGroups) {
    text << pass.groups_in_vector << (pass.groups_in_vector == 1 ? " group" : " groups") << " and "
         << pass.units_in_vector << (pass.units_in_vector == 1 ? " tile" : " tiles");
  } else {
    text << (pass.use == LaneUse::kSamples ? "a line's samples" : "a group's channels");
  }
  text << "\n  workspace: " << plan.workspace << " bytes";
}

}  // namespace halfwave
