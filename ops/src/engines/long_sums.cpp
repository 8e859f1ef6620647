// Has a wider transform stand in for the repairs of a long filter's results.
#include <ATen/ops/where.h>

#include <cmath>

#include "kernels/core/lru_cache.h"
#include "kernels/repair/launch.h"
#include "ops/src/engines/passes/engine.h"
#include "ops/src/engines/repair.h"
#include "ops/src/engines/wide.h"
#include "ops/src/gpu.h"

namespace halfwave {

void redo_long_sums(const Job& job, Role made, const PerResult<at::Tensor>& tensors,
                    const at::Tensor& bias, const at::Tensor& flags) {
  constexpr double kTermsAPoint = 4000;  // That are summed in the time of the transforms.
  Problem problem = job.problem;
  if (problem.plane_size(Role::kTaps) <= kLongestDirect) return;
  // Each item is judged alone, so that its bits depend on no other.
  const bool of_taps = made == Role::kTaps;
  problem.groups = 1;
  problem.batch = of_taps ? problem.batch : 1;
  problem.dtype = kFp64;
  problem.channels_last = false;
  const Request request{.precision = kFp64,
                        .engine = Engine::kVendor,
                        .workspace_limit = job.request.workspace_limit};
  const std::optional<Plan> plan =
      make_plan(make_job(problem, request, kHost, Engine::kVendor)).plan;
  if (!plan) return;
  const int64_t channels = problem.group_inputs + problem.group_outputs;
  const double transforms =
      kTermsAPoint * real(point_count(fft_sizes(*plan, made))) *
      real(problem.batch * channels + problem.group_inputs * problem.group_outputs) / 3;
  const PerResult<int64_t> uses{64 * problem.group_inputs, 64 * problem.group_outputs,
                                problem.batch * problem.plane_size(Role::kOutput)};
  const double terms = real(uses[made]) * real(problem.plane_size(Role::kTaps));

  for (int64_t item = 0; item < job.problem.batch; item += problem.batch) {
    for (int64_t group = 0; group < job.problem.groups; ++group) {
      const auto own = [&](Role role, const at::Tensor& all) {
        return group_of(problem, role, all, {item, problem.batch}, group);
      };
      const at::Tensor spoilt = own(made, flags).ne(static_cast<int>(Flag::kRight));
      // A filter that is not finite is summed term by term, which is far slower.
      const bool slow =
          own(made, flags).eq(static_cast<int>(Flag::kFilterNotFinite)).any().item<bool>();
      if (!slow && terms * spoilt.sum().item<double>() < transforms) continue;
      PerResult<at::Tensor> slices;
      for (const Role role : kResults) slices[role] = own(role, tensors[role]);
      const at::Tensor result = wide_result(
          job, made, slices, [&](const auto& wide) { return run_one(*plan, made, wide); });
      if (bias.defined())
        result.movedim(1, -1).add_(bias.narrow(0, group * result.size(1), result.size(1)));
      slices[made].copy_(at::where(flags_by_sample(spoilt, problem, made), result, slices[made]));
      own(made, flags).masked_fill_(spoilt, 0);
    }
  }
}

at::Tensor redo_long_sums(const Job& job, Role made, const PerResult<at::Tensor>& tensors,
                          const at::Tensor& bias, const Check& check, const at::Tensor& flags) {
  constexpr double kTermsAPoint = 40;  // That are summed in the time of the transforms.
  const Problem& problem = job.problem;
  const std::optional<Job> stand_in = stand_in_for(job);
  if (made == Role::kTaps || !stand_in) return flags;
  const Job& wide = *stand_in;
  using Found = Supported<passes::Plan>;
  static LruCache<std::tuple<Problem, Request, Device>, Found> plans(256);
  const auto found = plans.get({problem, wide.request, job.device}, /*pin=*/false,
                               [&] { return std::make_shared<Found>(passes::plan(wide)); });
  if (!found->plan || found->plan->chunks[made].workspace > job.request.workspace_limit)
    return flags;

  const Tiling& tiling = found->plan->tilings.making(made);
  const double points = real(tiling.count() * point_count(tiling.fft_sizes));
  const double least =
      kTermsAPoint * points * check.sum.made / real(64 * problem.plane_size(Role::kTaps));
  at::Tensor as_they_were = flags.clone();
  const at::Tensor wanted = flags.new_zeros(1 + (1 + problem.batch) * problem.groups, at::kBool);
  on_gpu::choose_stand_ins(check, static_cast<int>(std::ceil(least)), wanted.data_ptr<bool>(),
                           gpu::launcher(flags.device()));
  passes::stand_in(wide, *found->plan, made, tensors, bias, wanted);
  return as_they_were;
}

}  // namespace halfwave
