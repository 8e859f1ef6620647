// The dense kernels as a family: the staged engine of a GPU, and its simulation.
#include "kernels/dense/plan.h"

namespace halfwave::dense {

Supported<Plan> plan(const Job& job) {
  const auto& [problem, request, device, engine, precision] = job;
  const bool simulated = engine == Engine::kSimulated;
  if (problem.depthwise() && (simulated || !request.engine))
    return "it is not meant for depthwise layers";
  if (const auto why = dense_unsupported_reason(problem, precision, device); !why.empty())
    return why;
  if (problem.empty()) return Plan{};
  const int64_t overhead = simulated ? 16 : 1;  // Copies of spectra in fp32.
  std::optional<Plan> found = plan_dense(problem, precision, device, request.workspace_limit,
                                         request.workspace_limit / overhead);
  if (!found) return "no tile of this filter and stride fits the card";
  const auto bytes = [&](const DensePass& pass) {
    return overhead * DenseWorkspace({problem, pass, precision, device}).total();
  };
  const DensePass& forward = found->forward;
  found->chunks = {.items = divide_up(forward.tiles, forward.tiling.count()),
                   .groups = forward.groups,
                   .workspace = std::max(bytes(forward), bytes(found->backward))};
  return *found;
}

PerResult<double> cost(const Job& job, const Plan& plan) {
  PerResult<double> seconds;
  if (job.problem.empty()) return seconds;
  for (const Role made : kResults) {
    seconds[made] = dense_seconds({job.problem, plan.making(made), job.precision, job.device},
                                  made != Role::kTaps, made == Role::kTaps);
  }
  return seconds;
}

void describe(std::ostream& text, const Job& job, const Plan& plan, Role made) {
  describe_tiling(text, job, plan.tilings(), made);
  describe_chunks(text, plan.chunks);
}

}  // namespace halfwave::dense
