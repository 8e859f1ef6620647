#include "kernels/choose/parts.h"

#include <algorithm>

#include "kernels/choose/plan.h"

namespace halfwave {
namespace parts {
namespace {

std::optional<halfwave::Plan> plan_for(const Job& whole, const Problem& part) {
  const bool by_passes = whole.device.has_tensor_cores() && !whole.request.kernels_failed;
  const Engine engine = by_passes && part.rank > 1 ? Engine::kStaged : Engine::kVendor;
  const Request request{.precision = kFp64,
                        .engine = engine,
                        .workspace_limit = whole.request.workspace_limit,
                        .threads = whole.request.threads};
  std::optional<halfwave::Plan> each = make_plan({part, request, whole.device, engine, kFp64}).plan;
  if (!each || each->workspace > request.workspace_limit) return std::nullopt;
  const int64_t workspace = each->workspace;
  const Plan own{std::make_shared<halfwave::Plan>(*std::move(each))};
  halfwave::Plan plan{{whole.problem, whole.request, whole.device, engine, kFp64}, own, workspace};
  constexpr double kCopies = 4;
  const Problem& all = whole.problem;
  const double turns =
      real(all.batch * all.groups * all.group_inputs * all.group_outputs) * real(count(whole, own));
  for (const Role made : kResults) {
    plan.seconds[made] =
        turns *
        (own.each->seconds[made] +
         kCopies * (whole.device.call_seconds() + part.signal_bytes() / whole.device.bandwidth()));
  }
  return plan;
}

}  // namespace

int64_t count(const Job& job, const Plan& plan) {
  int64_t all = 1;
  for (int i = 0; i < job.problem.rank; ++i)
    all *= divide_up(job.problem.axes()[i].taps, plan.each->job.problem.axes()[i].taps);
  return all;
}

void describe(std::ostream& text, const Job& job, const Plan& plan, Role made) {
  text << "\n  filter: in " << count(job, plan) << " parts, each with";
  std::visit([&](const auto& own) { describe(text, plan.each->job, own, made); },
             plan.each->family);
}

AxisPlans fft_sizes(const Plan& plan, Role made) { return halfwave::fft_sizes(*plan.each, made); }

}  // namespace parts

// The longest side is halved, and a few times more once it fits, since a larger tile wastes less.
Supported<Plan> make_plan_in_parts(const Job& job) {
  constexpr int kTries = 4;
  constexpr int64_t kLeastTaps = 256;
  const Problem& whole = job.problem;
  if (whole.plane_size(Role::kTaps) <= kLongestDirect)
    return "so short a filter is summed directly";
  Problem part{1, 1, 1, 1, whole.rank, whole.all_axes, kFp64};
  std::optional<Plan> best;
  for (int tries = 0; tries < kTries && part.plane_size(Role::kTaps) > kLeastTaps;) {
    for (int i = 0; i < whole.rank; ++i) {
      Axis& axis = part.all_axes[i];
      axis = {(whole.axes()[i].outputs() - 1) * axis.stride + axis.span(), axis.taps, axis.stride,
              axis.dilation};
    }
    const std::optional<Plan> plan = parts::plan_for(job, part);
    tries += int{plan.has_value()};
    if (plan && (!best || plan->seconds.output < best->seconds.output)) best = plan;
    Axis& longest = *std::ranges::max_element(part.all_axes, {}, &Axis::taps);
    longest.taps = divide_up(longest.taps, 2);
  }
  if (!best) return "no part of the filter fits the workspace limit";
  return *best;
}

}  // namespace halfwave
