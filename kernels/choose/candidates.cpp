// Each on_* function returns a reason against it, or else fills in the plan and returns nothing.
#include "kernels/choose/candidates.h"

#include <algorithm>

#include "kernels/choose/cost.h"
#include "kernels/core/chunks.h"
#include "kernels/cpu/plan/family.h"
#include "kernels/dense/cost.h"
#include "kernels/direct/cpu_cost.h"
#include "kernels/direct/gpu_cost.h"
#include "kernels/plane/tile_search.h"

namespace halfwave {
namespace {

bool is_16_bit(Format format) { return format == kFp16 || format == kBf16; }

bool runs_cpu_kernels(Engine engine, const Task& task) {
  return task.device.vector_lanes > 0 && (engine == Engine::kFused || engine == Engine::kStaged);
}

// What "auto" means for an engine. The simulated one stands for the GPU's kernels.
Format default_precision(Engine engine, const Task& task) {
  const Format dtype = task.problem.dtype;
  if (engine == Engine::kDirect || !is_16_bit(dtype)) return dtype;
  return engine == Engine::kVendor || runs_cpu_kernels(engine, task) ? kFp32 : kFp16;
}

void set_chunks(const Task& task, Plan& plan) {
  if (!task.problem.empty()) plan_chunks(task.problem, task.request.workspace_limit, plan);
}

void set_line(const Task& task, const LinePlan& line, Plan& plan) {
  plan.line = line;
  plan.axes[0] = {line.fft_size(), 0, {}};
  for (const int radix : line.radices.stages()) plan.axes[0].radices[plan.axes[0].stages++] = radix;
  if (task.problem.empty()) return;
  plan_line_chunks(task.problem, task.request.workspace_limit, task.device, plan);
}

// Returns whether any tiles fit.
bool set_tiles(const Task& task, Plan& plan) {
  const Format operands = plan.precision.fits_in({8, 10}) ? kFp16 : kFp32;
  plan.tilings = plan_tiles(task.problem, operands, task.device);
  if (plan.tilings) plan.axes = plan.tilings->making(Role::kOutput).fft_sizes;
  return plan.tilings.has_value();
}

std::string_view on_lines(const Task& task, Plan& plan) {
  const auto& [problem, request, device] = task;
  const bool staged = plan.engine == Engine::kStaged;
  // Left to itself, the line planner takes no notice of the batch, so an item's bits do not either.
  const LineEngine engine = !request.engine ? LineEngine::kEither
                            : staged        ? LineEngine::kStaged
                                            : LineEngine::kFused;
  if (const auto why = line_unsupported_reason(problem, plan.precision, device, engine);
      !why.empty()) {
    return why;
  }
  const LinePlan line = plan_line(problem, plan.precision, device, engine);
  if (line.staged() != staged) return "the other engine for lines is quicker";
  set_line(task, line, plan);
  plan.seconds = lines_seconds(problem, line);
  return {};
}

std::string_view on_planes(const Task& task, Plan& plan) {
  const auto& [problem, request, device] = task;
  if (plan.precision != kFp32 && !is_16_bit(plan.precision)) {
    return "it has only fp32, fp16 and bf16 operands";
  }
  if (!device.has_tensor_cores()) return "it needs a GPU of sm_80 or later and a build with CUDA";
  if (problem.dtype == kFp64) return "it does not read fp64 tensors";
  if (const auto why = tiling_unsupported_reason(problem); !why.empty()) return why;
  if (!set_tiles(task, plan)) return "no tile of this filter and stride fits the card";
  plan.seconds = planes_seconds(problem, plan, device);
  return {};
}

// `overhead` is how many times the kernels' workspace the engine needs.
std::string_view set_dense(const Task& task, int64_t overhead, Plan& plan) {
  const auto& [problem, request, device] = task;
  if (const auto why = dense_unsupported_reason(problem, plan.precision, device); !why.empty())
    return why;
  if (problem.empty()) return {};
  const int64_t room = request.workspace_limit / overhead;
  std::optional<DensePlan> dense =
      plan_dense(problem, plan.precision, device, request.workspace_limit, room);
  if (!dense) return "no tile of this filter and stride fits the card";
  for (const DensePass* pass : {&dense->backward, &dense->forward}) {
    const DenseTask own{problem, *pass, plan.precision, device};

    plan.workspace = std::max(plan.workspace, overhead * DenseWorkspace(own).total());
    (pass->backward ? plan.input_chunk : plan.output_chunk) = pass->channels;
    plan.batch_chunk = divide_up(pass->tiles, pass->tiling.count());
    plan.group_chunk = pass->groups;
  }
  plan.axes = dense->forward.tiling.fft_sizes;
  plan.tilings = dense->tilings();
  plan.dense = dense;
  return {};
}

std::string_view on_dense(const Task& task, Plan& plan) {
  const auto& [problem, request, device] = task;
  if (problem.depthwise() && !request.engine) return "it is not meant for depthwise layers";
  const std::string_view why = set_dense(task, 1, plan);
  if (!plan.dense) return why;
  for (const Role made : kResults) {
    const DenseTask own{problem, plan.dense->making(made), plan.precision, device};
    plan.seconds[made] = dense_seconds(own, made != Role::kTaps, made == Role::kTaps);
  }
  return {};
}

std::string_view on_vendor(const Task& task, Plan& plan) {
  const auto& [problem, request, device] = task;
  const Format precision = plan.precision;
  if (precision != kFp32 && precision != kFp64) {
    if (!is_16_bit(precision)) return "it has only fp64, fp32, fp16 and bf16 transforms";
    // cuFFT's 16-bit transforms need not sum in fp32.
    if (!request.engine) return "its 16-bit transforms run only when it is named";
    if (!device.has_cufft()) return "its 16-bit transforms need a GPU and a build with CUDA";
    if (precision == kBf16 && !device.has_tensor_cores()) return "bf16 needs sm_80 or later";
  }
  if (has_too_many_points(problem)) return "it transforms up to 2^31 points in a channel";
  plan.axes = plan_library_axes(problem, is_16_bit(precision));
  set_chunks(task, plan);
  plan.seconds = vendor_seconds(task, plan);
  return {};
}

// Takes the plan of the GPU's kernels where they have one. With no GPU, that is an H100's.
std::string_view on_simulated(const Task& given, Plan& plan) {
  const Task task{given.problem, given.request,
                  given.device.has_tensor_cores() ? given.device : kH100};
  const auto& [problem, request, gpu] = task;
  // A simulation's own roundings must vanish beside those that it simulates.
  plan.sums = plan.precision.fits_in({8, 10}) ? kFp32 : kFp64;
  if (is_16_bit(plan.precision) && line_unsupported_reason(problem, plan.precision, gpu).empty()) {
    set_line(task, plan_line(problem, plan.precision, gpu), plan);
    return {};
  }
  constexpr int64_t kDenseOverhead = 16;  // Copies of spectra in fp32.
  if (is_16_bit(plan.precision) && !problem.depthwise() &&
      set_dense(task, kDenseOverhead, plan).empty()) {
    return {};
  }
  if (!set_tiles(task, plan)) plan.axes = plan_matrix_axes(problem);
  set_chunks(task, plan);
  return {};
}

std::string_view on_direct(const Task& task, Plan& plan) {
  if (plan.precision != task.problem.dtype) return "it computes in the tensors' own precision";
  Device host = task.device;
  host.vector_lanes = std::max(host.vector_lanes, 4);  // torch has vectors where we use none.
  plan.seconds = task.device.gpu ? gpu_direct_seconds(task)
                                 : cpu_direct_seconds({task.problem, task.request, host});
  return {};
}

// An engine's name stands for a method, which has its own kernels for each kind of problem.
auto* route(Engine engine, const Task& task) {
  if (runs_cpu_kernels(engine, task)) return on_cpu;
  switch (engine) {
    case Engine::kFused:
      return task.problem.rank == 1 ? on_lines : on_planes;
    case Engine::kStaged:
      return task.problem.rank == 1 && task.problem.depthwise() ? on_lines : on_dense;
    case Engine::kVendor:
      return on_vendor;
    case Engine::kSimulated:
      return on_simulated;
    case Engine::kDirect:
      break;
  }
  return on_direct;
}

}  // namespace

Candidate make_candidate(Engine engine, const Task& task) {
  const Format precision = task.request.precision.value_or(default_precision(engine, task));
  Plan plan{.engine = engine,
            .precision = precision,
            .sums = precision == kFp64 ? kFp64 : kFp32,
            .precision_named = task.request.precision.has_value()};
  const std::string_view reason = route(engine, task)(task, plan);
  return {plan, reason};
}

}  // namespace halfwave
