#include "kernels/choose/plan.h"

#include <numeric>

#include "kernels/choose/repairs.h"
#include "kernels/core/planning/sharing.h"

namespace halfwave {
namespace {

// A stride can leave whole planes of a volume's gradient zero, and a CPU repairs those term by
// term.
double gap_seconds(const Job& job) {
  const Problem& problem = job.problem;
  const Axis& depth = problem.axes()[0];
  if (problem.rank < 3 || depth.stride == 1) return 0;
  const int64_t met = std::min(depth.taps, depth.stride / std::gcd(depth.stride, depth.dilation));
  const double terms =
      real(problem.batch * problem.groups * problem.group_inputs * problem.group_outputs) *
      real(problem.plane_size(Role::kInput)) * real(problem.plane_size(Role::kTaps));
  return (1 - real(met) / real(depth.stride)) * terms * 3e-9 / job.request.threads;
}

// The check's launches, and what it and the levels add to an engine's own time.
double check_seconds(const Job& job, Role made, double unchecked) {
  constexpr double kCalls = 1.5;
  const Problem& problem = job.problem;
  const double always = (job.device.gpu && problem.depthwise() ? 0.2 : 0.1) * unchecked +
                        kCalls * job.device.call_seconds();
  if (!job.device.gpu) return always + (made == Role::kInput ? gap_seconds(job) : 0);
  // Here repairs gather sample by sample, so the few of ordinary data take as long as a copy.
  const bool gathers = problem.depthwise() && problem.channels_last && is_16_bit(job.precision);
  return always + on_gpu::usual_repair_seconds(job, made) +
         (gathers ? problem.signal_bytes() / job.device.bandwidth() : 0);
}

template <class Family>
Supported<Plan> completed(const Job& job, const Supported<Family>& found) {
  if (!found.plan) return found.reason;
  const Family& own = *found.plan;
  // A simulation is never a rival, so it needs no estimate.
  if (job.engine == Engine::kSimulated) return Plan{job, own, workspace(job, own)};
  Plan plan{job, own, workspace(job, own), cost(job, own)};
  // The models were fitted where memory is seldom the limit. On other cards it often is.
  const double copy_seconds = job.problem.signal_bytes() / (4e12 * job.device.memory_speed());
  for (const Role made : kResults) {
    if (job.device.gpu && job.runs_kernels())
      plan.seconds[made] = std::max(plan.seconds[made], copy_seconds);
    if (job.checked() && !job.problem.empty())
      plan.seconds[made] += check_seconds(job, made, plan.seconds[made]);
  }
  if (const std::optional<Job> wide = stand_in_for(job)) {
    if (const auto passes = passes::plan(*wide).plan) {
      plan.workspace = std::max(
          {plan.workspace, passes->chunks.output.workspace, passes->chunks.input.workspace});
    }
  }
  return plan;
}

// If neither has a plan, the second's reason counts.
Supported<Plan> better(const Supported<Plan>& first, const Supported<Plan>& second) {
  const auto price = [](const Plan& plan) {
    return std::pair(plan.workspace > plan.job.request.workspace_limit,
                     plan.seconds.output + plan.seconds.input + plan.seconds.taps);
  };
  return first.plan && (!second.plan || price(*first.plan) <= price(*second.plan)) ? first : second;
}

// Error bounds and audits ask for fp64 once for each shape, which is not worth compiling for.
bool is_reference(const Job& job) { return job.request.precision == kFp64; }

Supported<Plan> staged(const Job& job) {
  if (is_reference(job) && !job.request.engine)
    return "it compiles kernels for fp64 only when it is named";
  constexpr int64_t kLeastTaps = 512;  // Smaller filters are for the tiles that stay on the chip.
  const Problem& problem = job.problem;
  if (problem.rank == 1)
    return problem.depthwise() ? completed(job, line::plan(job)) : completed(job, dense::plan(job));
  const bool small = problem.plane_size(Role::kTaps) < kLeastTaps && problem.dtype != kFp64;
  if (problem.depthwise()) {
    if (small && !job.request.engine) return "it is not meant for small depthwise filters";
    return completed(job, passes::plan(job));
  }
  Supported<Plan> tiled = completed(job, dense::plan(job));
  if (small && tiled.plan) return tiled;
  return better(tiled, completed(job, passes::plan(job)));
}

// Our own kernels around cuFFT take the place of some fifty of ATen's. Its matrix products are the
// quicker way to sum many channels.
Supported<Plan> vendor(const Job& job) {
  Supported<Plan> by_aten = completed(job, spectral::plan(job));
  if (job.precision != job.sums() || is_reference(job) || job.request.kernels_failed)
    return by_aten;
  return better(completed(job, passes::plan(job)), by_aten);
}

// Takes the plan of the GPU's kernels where they have one. With no GPU, that is an H200's.
Supported<Plan> simulated(const Job& job) {
  Job on_gpu = job;
  if (!job.device.has_tensor_cores()) on_gpu.device = kH200;
  if (is_16_bit(job.precision)) {
    if (const auto found = line::plan(on_gpu); found.plan) return completed(job, found);
    if (const auto found = dense::plan(on_gpu); found.plan) return completed(job, found);
  }
  const auto tiles = plan_tiles(job.problem, job.sums() == kFp32 ? kFp16 : kFp32, on_gpu.device,
                                lead_over_shared(job));
  return completed(job, Supported(spectral::plan_simulation(job, tiles)));
}

}  // namespace

Job make_job(const Problem& problem, const Request& request, const Device& device, Engine engine) {
  Job job{problem, request, device, engine, request.precision.value_or(problem.dtype)};
  if (request.precision || job.sums_directly() || !job.has_16_bit_results()) return job;
  // The simulated engine stands for the GPU's kernels.
  job.precision = engine == Engine::kVendor || job.runs_cpu_kernels() ? kFp32 : kFp16;
  return job;
}

Supported<Plan> make_plan(const Job& job) {
  const Problem& problem = job.problem;
  if (job.runs_cpu_kernels()) return completed(job, cpu::plan(job));
  switch (job.engine) {
    case Engine::kFused:
      return problem.rank == 1 ? completed(job, line::plan(job)) : completed(job, plane::plan(job));
    case Engine::kStaged:
      return staged(job);
    case Engine::kVendor:
      return vendor(job);
    case Engine::kSimulated:
      return simulated(job);
    case Engine::kToeplitz:
      return completed(job, toeplitz::plan(job));
    case Engine::kDirect:
      break;
  }
  return completed(job, direct::plan(job));
}

Supported<Plan> make_plan_in_either_layout(const Job& job) {
  if (!job.problem.channels_last || !job.device.gpu || job.engine != Engine::kFused)
    return make_plan(job);
  Job contiguous = job;
  contiguous.problem.channels_last = false;
  Supported<Plan> copied = make_plan(contiguous);
  if (!copied.plan) return make_plan(job);
  Plan& plan = *copied.plan;
  plan.transposes = true;
  constexpr double kCopies = 1.5;  // The backward pass has three tensors, where a result has two.
  plan.workspace += static_cast<int64_t>(kCopies * job.problem.signal_bytes());
  for (const Role made : kResults)
    plan.seconds[made] += job.device.transposing_seconds(job.problem.signal_bytes());
  return better(make_plan(job), copied);
}

std::optional<Job> stand_in_for(const Job& job) {
  const Problem& problem = job.problem;
  if (!job.checked() || !job.device.gpu || problem.rank == 1 || problem.dtype == kFp64 ||
      problem.plane_size(Role::kTaps) <= kLongestDirect)
    return std::nullopt;
  const Format precision = is_16_bit(problem.dtype) ? kFp32 : kFp64;
  return Job{problem,
             {.precision = precision,
              .workspace_limit = job.request.workspace_limit,
              .fixed_sizes = job.request.fixed_sizes},
             job.device,
             Engine::kStaged,
             precision};
}

Supported<Plan> make_causal_plan(Job job) {
  const auto [own, reason] = causal::plan(job);
  if (!own) return reason;
  if (own->levels == 0 && own->on_gpu && !job.request.engine && !job.request.fft_only)
    job.engine = Engine::kToeplitz;
  job.precision = own->levels == 0 ? job.problem.dtype : own->spectra;
  return Plan{job, *own, workspace(job, *own), cost(job, *own), {true, true, false}};
}

AxisPlans fft_sizes(const Plan& plan, Role made) {
  return std::visit([&](const auto& own) { return fft_sizes(own, made); }, plan.family);
}

}  // namespace halfwave
