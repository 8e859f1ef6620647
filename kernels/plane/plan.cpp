#include "kernels/plane/plan.h"

#include "kernels/core/planning/sharing.h"
#include "kernels/plane/arrangement.h"
#include "kernels/plane/memory.h"

namespace halfwave::plane {
namespace {

// For one result alone.
PlaneLaunch launch_making(const Job& job, const Plan& plan, Role made) {
  const PlanePass pass{made != Role::kOutput, made != Role::kTaps, made == Role::kTaps, false};
  return plan_plane({job.problem, job.precision, pass, job.device}, plan.tilings.making(made))
      .value();
}

}  // namespace

Supported<Plan> plan(const Job& job) {
  const auto& [problem, request, device, engine, precision] = job;
  if (precision != kFp32 && !is_16_bit(precision))
    return "it has only fp32, fp16 and bf16 operands";
  if (!device.has_tensor_cores()) return "it needs a GPU of sm_80 or later and a build with CUDA";
  if (problem.dtype == kFp64) return "it does not read fp64 tensors";
  if (const auto why = tiling_unsupported_reason(problem); !why.empty()) return why;
  if (const auto tilings =
          plan_tiles(problem, precision == kFp32 ? kFp32 : kFp16, device, lead_over_shared(job)))
    return Plan{*tilings};
  return "no tile of this filter and stride fits the card";
}

PerResult<double> cost(const Job& job, const Plan& plan) {
  PerResult<double> seconds;
  if (job.problem.empty()) return seconds;
  // The transform of a filter of over 64 x 64 taps lacks registers, in every arrangement.
  constexpr double kSecondsATap = 9e-9;
  const double excess = std::max(real(job.problem.plane_size(Role::kTaps)) - 64 * 64, 0.0);
  const double waves = real(divide_up(job.problem.groups, job.device.multiprocessors));
  for (const Role made : kResults) {
    // The search ranks cut planes well, but overrates their time, and most that of this gradient.
    const bool cut = job.problem.rank == 2 && plan.tilings.making(made).count() > 1;
    const double correction = !cut ? 1 : made == Role::kInput ? 0.8 : 0.9;
    seconds[made] =
        correction * launch_making(job, plan, made).seconds +
        (made == Role::kTaps || job.problem.rank == 3 ? 0 : waves * excess * kSecondsATap);
  }
  return seconds;
}

void describe(std::ostream& text, const Job& job, const Plan& plan, Role made) {
  describe_tiling(text, job, plan.tilings, made);
  const PlaneLaunch launch = launch_making(job, plan, made);
  const PlaneShape& shape = launch.kernel.shape;
  text << "\n  kernel: " << launch.blocks() << " blocks of " << shape.warp_groups() << " planes, "
       << shape.group_warps() << " warps a plane, " << PlaneMemory(shape).bytes
       << " bytes of shared memory";
}

}  // namespace halfwave::plane
