// The fused and staged engines of a CPU, as a family.
#include "kernels/cpu/plan/plan.h"

namespace halfwave::cpu {
namespace {

CpuTask task_of(const Job& job) {
  CpuTask task{job.problem, job.device.vector_lanes, job.device.cache_bytes,
               job.request.workspace_limit};
  if (job.engine == Engine::kStaged && suits_cpu_fused(job.problem))
    task.use = job.problem.rank == 1 ? LaneUse::kSamples : LaneUse::kChannels;
  return task;
}

}  // namespace

Supported<Plan> plan(const Job& job) {
  const auto& [problem, request, device, engine, precision] = job;
  if (precision != kFp32) return "a CPU has only fp32 operands: any other needs a GPU";
  if (const std::string_view why = cpu_unsupported_reason(problem); !why.empty()) return why;
  if (problem.empty()) return Plan{};
  if (engine == Engine::kFused && !suits_cpu_fused(problem)) {
    return problem.depthwise() ? "the filter is too long for tiles that fit in the cache"
                               : "it takes only depthwise convolutions";
  }
  if (engine == Engine::kStaged && suits_cpu_fused(problem) && !request.engine)
    return "the fused engine is quicker";
  if (const std::optional<Plan> found = plan_cpu(task_of(job))) return *found;
  return "no tile of this filter fits in the workspace limit";
}

PerResult<double> cost(const Job& job, const Plan& plan) {
  PerResult<double> seconds;
  if (job.problem.empty()) return seconds;
  for (const Role made : kResults)
    seconds[made] = cpu_seconds(task_of(job), plan, made, job.request.threads);
  return seconds;
}

void describe(std::ostream& text, const Job& job, const Plan& plan, Role made) {
  describe_tiling(text, job, plan.tilings(), made);
  const CpuPass& pass = made == Role::kOutput ? plan.forward : plan.backward;
  text << "\n  vectors: " << pass.lanes << " floats, across ";
  if (pass.use == LaneUse::kGroups) {
    text << pass.groups_in_vector << (pass.groups_in_vector == 1 ? " group" : " groups") << " and "
         << pass.units_in_vector << (pass.units_in_vector == 1 ? " tile" : " tiles");
  } else {
    text << (pass.use == LaneUse::kSamples ? "a line's samples" : "a group's channels");
  }
  text << "\n  workspace: " << workspace(job, plan) << " bytes";
}

int64_t workspace(const Job& job, const Plan& plan) {
  if (job.problem.empty()) return 0;
  return std::max(plan.workspace(job.problem, plan.forward, job.request.threads),
                  plan.workspace(job.problem, plan.backward, job.request.threads));
}

}  // namespace halfwave::cpu
