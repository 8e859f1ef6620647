#include "kernels/choose/describe.h"

#include <iomanip>
#include <sstream>

#include "kernels/choose/cost.h"
#include "kernels/cpu/plan/family.h"
#include "kernels/plane/memory.h"

namespace halfwave {
namespace {

void write_transform(std::ostream& text, const Problem& problem, const Plan& plan, Role made) {
  text << "\n  transform: ";
  for (int i = 0; i < problem.rank; ++i) {
    const AxisPlan& axis = axes_making(plan, made)[i];
    text << (i > 0 ? " x " : "");
    plan.tilings&& axis.fft_size == 1 ? text << "direct sum" : text << axis.fft_size;
    if (axis.stages < 2) continue;
    text << " (radices";
    for (int stage = 0; stage < axis.stages; ++stage) text << ' ' << axis.radices[stage];
    text << ')';
  }
  text << ", sums in " << plan.sums.name();
}

void write_tiles(std::ostream& text, const Problem& problem, const Plan& plan, Role made) {
  if (plan.tilings && plan.tilings->making(made).count() > 1) {
    const Tiling& tiling = plan.tilings->making(made);
    text << "\n  tiles: " << tiling.count() << " in a channel, each of ";
    for (int i = 0; i < problem.rank; ++i) {
      text << (i > 0 ? " x " : "") << tiling.axes[i].window(made).count;
    }
    text << " outputs";
  }
  if (plan.line && plan.line->step > 0) {
    text << "\n  tiles: " << plan.line->tiles(problem.axes()[0], made != Role::kOutput)
         << " in a channel, each of " << plan.line->step << " outputs";
  }
}

void write_kernel(std::ostream& text, const PlaneLaunch& launch) {
  const PlaneShape& shape = launch.kernel.shape;
  text << "\n  kernel: " << launch.blocks() << " blocks of " << shape.warp_groups() << " planes, "
       << shape.group_warps() << " warps a plane, " << PlaneMemory(shape).bytes
       << " bytes of shared memory";
}

}  // namespace

std::string describe(const Candidates& candidates, const Choice& choice) {
  if (candidates.plans.size() == 1) return std::string(candidates.reason);
  std::ostringstream times;
  times.imbue(std::locale::classic());
  bool beaten = false;
  const char* separator = ": ";
  for (size_t i = 0; i < candidates.plans.size(); ++i) {
    const std::optional<double> seconds = choice.seconds[i];
    if (!seconds) continue;
    beaten = beaten || seconds < choice.seconds[choice.winner];
    times << separator << engine_name(candidates.plans[i].engine) << ' ' << std::setprecision(3)
          << 1e3 * *seconds << " ms";
    separator = ", ";
  }
  if (choice.shared)
    return "it is estimated to be the fastest where it makes both gradients. For this one alone" +
           times.str();
  const char* const finding = choice.timed ? "was timed" : "is estimated";
  return (beaten ? std::string("no FFT engine ") + finding + " to be clearly faster"
                 : std::string("it ") + finding + " to be the fastest") +
         times.str();
}

const AxisPlans& axes_making(const Plan& plan, Role made) {
  return plan.tilings ? plan.tilings->making(made).fft_sizes : plan.axes;
}

std::string describe(const Problem& problem, const Plan& plan, const Device& device, Role made) {
  if (plan.engine == Engine::kDirect) return {};
  std::ostringstream text;
  text.imbue(std::locale::classic());
  write_transform(text, problem, plan, made);
  write_tiles(text, problem, plan, made);
  if (plan.cpu) {
    write_cpu_plan(text, plan, made);
  } else if (plan.engine == Engine::kFused && plan.line) {
    text << "\n  kernel: " << plan.line->radices.group_warps << " warps a line";
  } else if (plan.engine == Engine::kFused && plan.tilings) {
    write_kernel(text, launch_making(problem, plan, device, made));
  } else {
    text << "\n  workspace: " << plan.workspace << " bytes, for " << plan.batch_chunk
         << " items and " << plan.group_chunk << " groups at a time";
  }
  return text.str();
}

}  // namespace halfwave
