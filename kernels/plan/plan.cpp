#include "kernels/plan/plan.h"

#include <algorithm>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "kernels/plan/chunks.h"
#include "kernels/plan/cost.h"
#include "kernels/plan/plane_memory.h"
#include "kernels/plan/tile_search.h"

namespace halfwave {
namespace {

bool is_16_bit(Format format) { return format == kFp16 || format == kBf16; }

// What "auto" means for an engine. The simulated one stands for the GPU's kernels.
Format default_precision(Engine engine, Format dtype) {
  if (engine == Engine::kDirect || !is_16_bit(dtype)) return dtype;
  return engine == Engine::kVendor ? kFp32 : kFp16;
}

// Why an engine cannot serve the problem, or nothing if it can.
std::string_view obstacle(Engine engine, Format precision, const Problem& problem,
                          const Device& device) {
  switch (engine) {
    case Engine::kStaged:
      return line_obstacle(problem, precision, device, LineEngine::kStaged);
    case Engine::kFused:
      if (problem.rank == 1) return line_obstacle(problem, precision, device, LineEngine::kFused);
      if (precision != kFp32 && !is_16_bit(precision))
        return "it has only fp32, fp16 and bf16 operands";
      if (!device.has_tensor_cores())
        return "it needs a GPU of sm_80 or later and a build with CUDA";
      return problem.dtype == kFp64 ? "it does not read fp64 tensors" : tiling_obstacle(problem);
    case Engine::kVendor:
      if (precision == kFp32 || precision == kFp64) return {};
      if (!is_16_bit(precision)) return "it has only fp64, fp32, fp16 and bf16 transforms";
      if (!device.has_cufft()) return "its 16-bit transforms need a GPU and a build with CUDA";
      return precision == kBf16 && !device.has_tensor_cores() ? "bf16 needs sm_80 or later" : "";
    case Engine::kDirect:
      return precision == problem.dtype ? "" : "it computes in the tensors' own precision";
    case Engine::kSimulated:
      break;
  }
  return {};
}

class Planner {
 public:
  Planner(const Problem& problem, const Request& request, const Device& device)
      : problem_(problem), request_(request), device_(device) {}

  [[nodiscard]] Plan choose() const {
    if (request_.engine) return named(*request_.engine);
    if (request_.fft_only || request_.precision) return fastest_fft();
    constexpr double kWorthCompiling = 1.15;
    const Plan direct = plan(Engine::kDirect, "direct convolution is estimated to be as fast");
    const double to_beat = seconds(direct) / kWorthCompiling;
    // This spares small filters the search for tiles.
    if (to_beat <= least_fft_seconds(problem_, device_)) return direct;
    if (has_too_many_points(problem_) && !obstacle_to(Engine::kFused).empty())
      return plan(Engine::kDirect, "a channel is too large to transform");
    const Plan fft = fastest_fft();
    if (fft.workspace > request_.workspace_limit) {
      return plan(Engine::kDirect, "one item's spectra would not fit in the workspace limit");
    }
    return to_beat <= seconds(fft) ? direct : fft;
  }

 private:
  [[nodiscard]] Format precision(Engine engine) const {
    return request_.precision.value_or(default_precision(engine, problem_.dtype));
  }

  [[nodiscard]] std::string_view obstacle_to(Engine engine) const {
    const std::string_view why = obstacle(engine, precision(engine), problem_, device_);
    const bool fits = engine != Engine::kFused || problem_.rank == 1 || !why.empty() || tilings();
    return fits ? why : "no tile of this filter and stride fits the card";
  }

  // Where there is no GPU to plan for, the simulated engine stands for an H100.
  [[nodiscard]] const std::optional<Tilings>& tilings() const {
    if (!std::exchange(searched_, true)) {
      const Format format = precision(Engine::kFused);
      tilings_ = plan_tiles(problem_, format.fits_in({8, 10}) ? kFp16 : kFp32,
                            device_.has_tensor_cores() ? device_ : kH100);
    }
    return tilings_;
  }

  [[nodiscard]] double seconds(const Plan& plan) const {
    return estimated_seconds(problem_, plan, device_);
  }

  [[nodiscard]] Plan named(Engine engine) const {
    if (const std::string_view why = obstacle_to(engine); !why.empty()) {
      throw std::runtime_error("algorithm='" + std::string(engine_name(engine)) +
                               "' cannot run this " + problem_.dtype.name() +
                               " convolution at precision '" + precision(engine).name() +
                               "': " + std::string(why));
    }
    return plan(engine, "this engine was asked for by name");
  }

  [[nodiscard]] Plan fastest_fft() const {
    if (const Format format = precision(Engine::kFused);
        line_obstacle(problem_, format, device_).empty()) {
      return plan_line(problem_, format, device_).staged()
                 ? plan(Engine::kStaged, "the filter is too long for tiles that fit on the chip")
                 : plan(Engine::kFused, "a depthwise line, or a tile of it, fits on the chip");
    }
    // cuFFT's 16-bit transforms need not sum in fp32, so they run only when asked for by name.
    const bool has_vendor =
        precision(Engine::kVendor) == kFp32 || precision(Engine::kVendor) == kFp64;
    if (obstacle_to(Engine::kFused).empty()) {
      const Plan fused = plan(Engine::kFused, "a depthwise tile fits on the chip");
      if (!has_vendor || has_too_many_points(problem_)) return fused;
      const Plan vendor =
          plan(Engine::kVendor, "the filter would leave little of a tile for outputs");
      return seconds(vendor) < seconds(fused) ? vendor : fused;
    }
    if (has_vendor) {
      return plan(Engine::kVendor, "no fused kernel serves this shape, precision and device");
    }
    return plan(Engine::kSimulated,
                "no kernel has this precision for this shape and device, so it is simulated");
  }

  [[nodiscard]] Plan plan(Engine engine, std::string_view reason) const {
    const Format format = precision(engine);
    // A simulation's own roundings must vanish beside those that it simulates.
    const bool wide = engine == Engine::kSimulated ? !format.fits_in({8, 10}) : format == kFp64;
    Plan plan{.engine = engine,
              .precision = format,
              .sums = wide ? kFp64 : kFp32,
              .precision_named = request_.precision.has_value(),
              .reason = reason};
    if (engine == Engine::kDirect) return plan;
    if (engine != Engine::kVendor && problem_.rank == 1 && put_on_lines(plan)) return plan;
    if (engine == Engine::kVendor) {
      plan.axes = plan_library_axes(problem_, is_16_bit(format));
    } else {
      plan.tilings = tilings();
      plan.axes = tilings() ? tilings()->making(Role::kOutput).periods : plan_matrix_axes(problem_);
    }
    if (engine != Engine::kFused && !problem_.empty()) {
      plan_chunks(problem_, request_.workspace_limit, plan);
    }
    return plan;
  }

  // The simulated engine stands for the line kernels at the 16-bit precisions that they have.
  bool put_on_lines(Plan& plan) const {
    const Device& gpu = device_.has_tensor_cores() ? device_ : kH100;
    const bool simulated = plan.engine == Engine::kSimulated;
    if (simulated &&
        (!is_16_bit(plan.precision) || !line_obstacle(problem_, plan.precision, gpu).empty())) {
      return false;
    }
    const LineEngine engine = simulated                       ? LineEngine::kEither
                              : plan.engine == Engine::kFused ? LineEngine::kFused
                                                              : LineEngine::kStaged;
    const LinePlan line = plan_line(problem_, plan.precision, gpu, engine);
    plan.line = line;
    plan.axes[0] = {line.period(), 0, {}};
    for (const int radix : line.radices.stages())
      plan.axes[0].radices[plan.axes[0].stages++] = radix;
    if (!problem_.empty()) plan_line_chunks(problem_, request_.workspace_limit, gpu, plan);
    return true;
  }

  const Problem& problem_;
  const Request& request_;
  const Device& device_;
  mutable bool searched_ = false;
  mutable std::optional<Tilings> tilings_;
};

}  // namespace

Plan make_plan(const Problem& problem, const Request& request, const Device& device) {
  return Planner(problem, request, device).choose();
}

std::string describe(const Problem& problem, const Plan& plan, const Device& device) {
  std::ostringstream text;
  text << engine_name(plan.engine) << " in " << plan.precision.name() << ": " << plan.reason;
  if (plan.engine == Engine::kDirect) return text.str();

  text << "\n  transform: ";
  for (int i = 0; i < problem.rank; ++i) {
    const AxisPlan& axis = plan.axes[i];
    text << (i > 0 ? " x " : "");
    plan.tilings&& axis.stages == 0 ? text << "direct sum" : text << axis.period;
    if (axis.stages < 2) continue;
    text << " (radices";
    for (int stage = 0; stage < axis.stages; ++stage) text << ' ' << axis.radices[stage];
    text << ')';
  }
  text << ", sums in " << plan.sums.name();
  if (plan.tilings && plan.tilings->making(Role::kOutput).count() > 1) {
    const Tiling& tiling = plan.tilings->making(Role::kOutput);
    text << "\n  tiles: " << tiling.count() << " in a channel, each of ";
    for (int i = 0; i < problem.rank; ++i)
      text << (i > 0 ? " x " : "") << tiling.axes[i].output.count;
    text << " outputs";
  }
  if (plan.line && plan.line->step > 0) {
    text << "\n  tiles: " << plan.line->tiles(problem.axes()[0], false) << " in a channel, each of "
         << plan.line->step << " outputs";
  }
  if (plan.engine == Engine::kFused && plan.line) {
    text << "\n  kernel: " << plan.line->radices.team_warps << " warps a line";
  } else if (plan.engine == Engine::kFused) {
    const PlaneLaunch launch = plan_plane({problem, plan.precision, PlanePass::forward(), device},
                                          plan.tilings->making(Role::kOutput))
                                   .value();
    const PlaneShape& shape = launch.kernel.shape;
    text << "\n  kernel: " << launch.blocks() << " blocks of " << shape.teams() << " planes, "
         << shape.team_warps() << " warps a plane, " << PlaneMemory(shape).bytes
         << " bytes of shared memory";
  } else {
    text << "\n  workspace: " << plan.workspace << " bytes, for " << plan.batch_chunk
         << " items and " << plan.group_chunk << " groups at a time";
  }
  return text.str();
}

}  // namespace halfwave
