#include "kernels/cpu/plan/plan.h"

#include <algorithm>
#include <limits>

namespace halfwave {
namespace {

constexpr int64_t kLongestFusedFilter = 1 << 15;
// A plan has work for so many threads if it can, however many there are.
constexpr int64_t kPlannedThreads = 16;
// The longest run of products that the filters' gradient adds one by one in fp32.
constexpr int64_t kLongestSum = 256;

int64_t task_count(const Problem& problem, const CpuPass& pass, bool grad_taps) {
  if (pass.use != LaneUse::kChannels) {
    return pass.group_vectors(problem) * (grad_taps ? pass.slices : pass.rounds(problem));
  }
  return std::max(pass.unit_chunk, pass.sources(problem)) * pass.vector_chunk;
}

int64_t slice_count(const Problem& problem, const CpuPass& pass) {
  const int64_t rounds = pass.rounds(problem);
  // Each slice costs an inverse transform.
  const int64_t wanted =
      std::min(divide_up(kPlannedThreads, pass.group_vectors(problem)), divide_up(rounds, 2));
  return std::max(wanted, divide_up(rounds, kLongestSum));
}

class Search {
 public:
  Search(const CpuTask& task, bool backward, int64_t limit)
      : task_(task), problem_(task.problem), backward_(backward), limit_(limit) {}

  std::optional<CpuPass> run() {
    if (task_.use) {
      try_tiles(*task_.use);
      return best_;
    }
    if (!problem_.depthwise()) try_tiles(LaneUse::kChannels);
    try_tiles(LaneUse::kGroups);
    if (problem_.rank == 1) try_tiles(LaneUse::kSamples);
    return best_;
  }

 private:
  void try_tiles(LaneUse use) {
    const int lanes = task_.lanes;
    const FftSizeForm last =
        use == LaneUse::kSamples ? FftSizeForm{2 * lanes, lanes} : FftSizeForm{2, 1};
    const auto choices = [&](int axis) {
      if (axis >= problem_.rank) return std::vector<CpuAxis>{{{}, 1}};
      const FftSizeForm form = axis + 1 == problem_.rank ? last : FftSizeForm{1, 1};
      return cpu_axes(problem_.axes()[axis], backward_, form, lanes);
    };
    const std::array axes{choices(0), choices(1), choices(2)};
    CpuPass pass{.backward = backward_, .lanes = lanes, .use = use};
    for (const CpuAxis& a : axes[0]) {
      for (const CpuAxis& b : axes[1]) {
        for (const CpuAxis& c : axes[2]) {
          if (a.fft_size * b.fft_size > kMostCpuPoints / c.fft_size) break;
          pass.tiling = {{a.tiles, b.tiles, c.tiles}, {{{a.fft_size}, {b.fft_size}, {c.fft_size}}}};
          use == LaneUse::kChannels ? try_chunks(pass) : try_widths(pass);
        }
      }
    }
  }

  void try_widths(CpuPass& pass) {
    const int lanes = pass.use == LaneUse::kSamples ? 1 : task_.lanes;
    for (int units = 1; units <= lanes; units *= 2) {
      pass.groups_in_vector = static_cast<int>(std::min<int64_t>(lanes / units, problem_.groups));
      pass.units_in_vector = lanes / pass.groups_in_vector;
      pass.slices = backward_ ? slice_count(problem_, pass) : 1;
      consider(pass, CpuCost(task_, pass));
      if (problem_.groups % pass.groups_in_vector == 0) break;
    }
  }

  void try_chunks(CpuPass& pass) {
    const CpuCost cost(task_, pass);
    const int64_t units = pass.units(problem_);
    const int64_t vectors = divide_up(pass.results(problem_), task_.lanes);
    const auto even = [](int64_t count, int64_t most) {
      return divide_up(count, divide_up(count, most));
    };
    for (int64_t most_vectors = 1; most_vectors < 2 * vectors; most_vectors *= 2) {
      pass.vector_chunk = even(vectors, most_vectors);
      for (int64_t most = 1; most < 4 * units && most <= kLongestSum; most *= 4) {
        pass.unit_chunk = std::min(units, most);
        consider(pass, cost);
      }
    }
  }

  void consider(const CpuPass& pass, const CpuCost& cost) {
    double cycles = cost.cycles(pass, {true, backward_});
    if (cycles >= least_cycles_) return;
    const CpuMemory memory = cpu_memory(problem_, pass);
    const int64_t workers = std::min({(limit_ - memory.shared_bytes) / memory.worker_bytes,
                                      task_count(problem_, pass, backward_), kPlannedThreads});
    if (workers < 1) return;
    // Idle threads count for a little, since there may be none.
    cycles *= 1 + 0.05 * (static_cast<double>(kPlannedThreads) / static_cast<double>(workers) - 1);
    if (cycles >= least_cycles_) return;
    least_cycles_ = cycles;
    best_ = pass;
  }

  const CpuTask& task_;
  const Problem& problem_;
  bool backward_;
  int64_t limit_;
  std::optional<CpuPass> best_;
  double least_cycles_ = std::numeric_limits<double>::infinity();
};

}  // namespace

int cpu::Plan::workers(const Problem& problem, const CpuPass& pass, int threads) const {
  const CpuMemory memory = cpu_memory(problem, pass);
  const int64_t room = workspace_limit - memory.shared_bytes - (pass.backward ? padded_bytes : 0);
  return static_cast<int>(
      std::min({int64_t{threads}, room / memory.worker_bytes, task_count(problem, pass, false)}));
}

int64_t cpu::Plan::workspace(const Problem& problem, const CpuPass& pass, int threads) const {
  const CpuMemory memory = cpu_memory(problem, pass);
  return memory.shared_bytes + workers(problem, pass, threads) * memory.worker_bytes +
         (pass.backward ? padded_bytes : 0);
}

bool suits_cpu_fused(const Problem& problem) {
  return problem.depthwise() && (problem.rank > 1 || problem.axes()[0].taps <= kLongestFusedFilter);
}

std::string_view cpu_unsupported_reason(const Problem& problem) {
  if (problem.dtype == kFp64) return "it does not read fp64 tensors";
  double taps = 1;
  double points = 1;
  for (const Axis& axis : problem.axes()) {
    if (axis.padded() > 1 << 29) return "on a CPU it takes padded axes of up to 2^29 samples";
    if (axis.stride * axis.dilation > 1 << 24) return "the stride and the dilation are too large";
    taps *= static_cast<double>(axis.taps);
    points *= static_cast<double>(axis.padded());
  }
  if (taps > 1 << 26) return "on a CPU it takes filters of up to 2^26 taps";
  return points > 0x1p40 ? "on a CPU it takes padded channels of up to 2^40 samples" : "";
}

std::optional<cpu::Plan> plan_cpu(const CpuTask& task) {
  const Problem& problem = task.problem;
  cpu::Plan plan{.forward = {}, .backward = {}, .workspace_limit = task.workspace_limit};
  if (std::ranges::any_of(problem.axes(), &Axis::repeats_samples)) {
    constexpr int64_t kAmpleBytes = 16 << 20;
    int64_t item_bytes = 4 * problem.groups * problem.group_inputs;
    for (const Axis& axis : problem.axes()) item_bytes *= axis.padded();
    plan.padded_items = std::clamp<int64_t>(
        std::min(task.workspace_limit / 2, kAmpleBytes) / item_bytes, 1, problem.batch);
    // Rows are read in whole vectors.
    plan.padded_bytes = plan.padded_items * item_bytes + 4 * task.lanes;
  }
  const auto backward = Search(task, true, task.workspace_limit - plan.padded_bytes).run();
  const auto forward = backward ? Search(task, false, task.workspace_limit).run() : std::nullopt;
  if (!forward) return std::nullopt;
  plan.forward = *forward;
  plan.backward = *backward;
  return plan;
}

double cpu_seconds(const CpuTask& task, const cpu::Plan& plan, Role made, int threads) {
  constexpr double kCyclesPerSecond = 2.4e9;
  constexpr double kCallSeconds = 1e-5;
  const Problem& problem = task.problem;
  const CpuPass& pass = made == Role::kOutput ? plan.forward : plan.backward;
  const bool grad_taps = made == Role::kTaps;
  const int64_t tasks = task_count(problem, pass, grad_taps);
  const double share = static_cast<double>(divide_up(tasks, plan.workers(problem, pass, threads))) /
                       static_cast<double>(tasks);
  return kCallSeconds +
         share * CpuCost(task, pass).cycles(pass, {!grad_taps, grad_taps}) / kCyclesPerSecond;
}

namespace cpu {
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

}  // namespace cpu
}  // namespace halfwave
