// The line kernels as a family: the fused and staged engines in 1-D, and their simulation.
#include "kernels/line/launch.h"

namespace halfwave::line {
namespace {

Chunks chunks_of(const Job& job, const Plan& plan) {
  if (job.problem.empty()) return {};
  if (job.engine == Engine::kSimulated) {
    // It takes all the tiles of a line at once.
    const Axis& axis = job.problem.axes()[0];
    return plan_chunks(
        job, int64_t{plan.fft_size()} * greater(plan.tiles(axis, false), plan.tiles(axis, true)));
  }
  const int64_t limit = job.request.workspace_limit;
  Problem chunk = job.problem;
  chunk.batch = LineSchedule::most_items(job.problem, plan, limit);
  const LineSchedule forward(chunk, plan, {}, job.device, limit);
  const LineSchedule backward(chunk, plan, {true, true, true}, job.device, limit);
  return {.items = chunk.batch,
          .groups = forward.chunk_channels(),
          .workspace = std::max(forward.workspace_bytes(), backward.workspace_bytes())};
}

}  // namespace

Supported<Plan> plan(const Job& job) {
  const auto& [problem, request, device, engine, precision] = job;
  const bool staged = engine == Engine::kStaged;
  // Left to itself, the planner takes no notice of the batch, so an item's bits do not either.
  const LineEngine named = !request.engine || !job.runs_kernels() ? LineEngine::kEither
                           : staged                               ? LineEngine::kStaged
                                                                  : LineEngine::kFused;
  const std::string_view why = line_unsupported_reason(problem, precision, device, named);
  if (!why.empty()) return why;
  Plan found = plan_line(problem, precision, device, named);
  if (job.runs_kernels() && found.staged() != staged)
    return "the other engine for lines is quicker";
  found.chunks = chunks_of(job, found);
  return found;
}

PerResult<double> cost(const Job& job, const Plan& plan) {
  const double seconds =
      (plan.staged() ? 3 : 1) * job.device.call_seconds() + line_seconds(job.problem, plan);
  return {seconds, seconds, seconds};
}

void describe(std::ostream& text, const Job& job, const Plan& plan, Role made) {
  describe_transform(text, job, fft_sizes(plan, made));
  if (plan.step > 0) {
    text << "\n  tiles: " << plan.tiles(job.problem.axes()[0], made != Role::kOutput)
         << " in a channel, each of " << plan.step << " outputs";
  }
  if (job.engine != Engine::kFused) return describe_chunks(text, plan.chunks);
  text << "\n  kernel: " << plan.radices.group_warps << " warps a line";
}

AxisPlans fft_sizes(const Plan& plan, Role /*made*/) {
  AxisPlan axis{plan.fft_size()};
  for (const int radix : plan.radices.stages()) axis.radices[axis.stages++] = radix;
  return {axis};
}

}  // namespace halfwave::line
