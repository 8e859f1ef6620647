#include "kernels/dense/plan.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "kernels/core/planning/sharing.h"
#include "kernels/dense/launch.h"

namespace halfwave {
namespace {

constexpr int kLongestFftSize = 128;
constexpr int64_t kMostValues = int64_t{1} << 29;  // So that indices fit 32 bits.

// The tiles that advance most under an FFT size, if any fit.
std::optional<AxisTiles> largest_cut(const Axis& axis, Cut cut, int64_t fft_size) {
  const auto with = [&](int64_t units) {
    cut.outputs = static_cast<int>(units * cut.alignment);
    return cut_axis(axis, cut);
  };
  int64_t fits = 0;
  for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(fft_size)); step > 0; step /= 2) {
    const bool covered = fits > 0 && with(fits).count == 1;
    if (!covered && with(fits + step).tile.shortest_fft_size() <= fft_size) fits += step;
  }
  return fits > 0 ? std::optional(with(fits)) : std::nullopt;
}

std::vector<AxisTiles> axis_options(const Axis& axis, bool backward, int64_t fft_size, bool last) {
  // The tables know nothing of padding that repeats samples, so such an axis is always cut.
  if (!axis.repeats_samples() && axis.shortest_fft_size() <= fft_size) return {whole_axis(axis)};
  std::vector<AxisTiles> options;
  const auto add = [&](bool interleaved, int alignment) {
    const Cut cut{.backward = backward, .interleaved = interleaved, .alignment = alignment};
    if (const auto tiles = largest_cut(axis, cut, fft_size)) options.push_back(*tiles);
  };
  add(false, 1);
  if (last) add(false, 4), add(false, 8);
  if (axis.dilation > 1) add(true, 1);
  return options;
}

std::vector<DensePass> line_candidates(const Axis& axis, bool backward) {
  constexpr std::array<std::array<int, 2>, 16> kFolds{{{8, 8},
                                                       {16, 8},
                                                       {16, 16},
                                                       {16, 24},
                                                       {16, 32},
                                                       {16, 40},
                                                       {32, 24},
                                                       {32, 32},
                                                       {32, 48},
                                                       {64, 32},
                                                       {64, 48},
                                                       {64, 64},
                                                       {96, 64},
                                                       {128, 64},
                                                       {128, 96},
                                                       {128, 128}}};
  std::vector<DensePass> passes;
  for (const auto& [rows, columns] : kFolds) {
    const AxisPlan fft_size{int64_t{rows} * columns, 2, {rows / 2, columns}};
    for (const AxisTiles& tiles : axis_options(axis, backward, fft_size.fft_size, true))
      passes.push_back({backward, {.axes = {tiles}, .fft_sizes = {fft_size}}, rows, columns});
  }
  return passes;
}

std::vector<DensePass> plane_candidates(const Problem& problem, bool backward) {
  std::vector<DensePass> passes{{.backward = backward}};
  for (int i = problem.rank - 2; i < problem.rank; ++i) {
    const bool last = i + 1 == problem.rank;
    std::vector<DensePass> longer;
    for (int fft_size = 8; fft_size <= kLongestFftSize; fft_size += 8) {
      const auto options = axis_options(problem.axes()[i], backward, fft_size, last);
      for (const AxisTiles& tiles : options) {
        for (DensePass pass : passes) {
          pass.tiling.axes[i] = tiles;
          pass.tiling.fft_sizes[i] = {fft_size, 1, {fft_size / 2}};
          (last ? pass.fft_columns : pass.fft_rows) = fft_size;
          longer.push_back(pass);
        }
      }
      if (!options.empty() && options[0].whole) break;
    }
    passes = std::move(longer);
  }
  return passes;
}

// Fewer groups at a time cost only launches. After that, the larger part is halved.
DensePass in_chunks(const DenseTask& given, int64_t workspace_limit) {
  DensePass pass = given.pass;
  const DenseTask task{given.problem, pass, given.precision, given.device};
  pass.groups = task.problem.groups;
  pass.channels = task.made();
  pass.tiles = task.all_tiles();
  while (true) {
    pass.slices = pass.backward ? count_slices(task) : 1;
    const DenseWorkspace workspace(task);
    if (workspace.total() <= workspace_limit) return pass;
    const bool signal_is_larger = 2 * workspace.sums > workspace.filter_bytes + workspace.scales;
    if (pass.groups > 1) {
      pass.groups = divide_up(pass.groups, 2);
    } else if (pass.tiles > 1 && (signal_is_larger || pass.channels <= kQuad)) {
      pass.tiles = divide_up(pass.tiles, 2);
    } else if (pass.channels > kQuad) {
      pass.channels = round_up(divide_up(pass.channels, 2), kQuad);
    } else {
      return pass;
    }
  }
}

bool is_shared(const DensePass& pass, int rank) {
  const AxisTiles& last = pass.tiling.axes[rank - 1];
  if (last.whole || last.cut.alignment == 8) return false;
  if (rank == 1) return std::has_single_bit<unsigned>(pass.points());
  return !pass.tiling.axes[rank - 2].whole && pass.fft_rows == pass.fft_columns &&
         pass.fft_rows % 16 == 0;
}

class PassPlanner {
 public:
  PassPlanner(const Problem& problem, Format precision, const Device& device, int64_t limit,
              int64_t room, double lead)
      : task_{problem, pass_, precision, device}, limit_(limit), room_(room), lead_(lead) {}

  std::optional<DensePass> fastest(bool backward) {
    const Problem& problem = task_.problem;
    std::optional<DensePass> best;
    std::pair<int64_t, double> least;  // Bytes over the limit, and seconds.
    for (const DensePass& pass : problem.rank == 1 ? line_candidates(problem.axes()[0], backward)
                                                   : plane_candidates(problem, backward)) {
      pass_ = pass;
      if (!transforms_fit(task_)) continue;
      if (problem.rank == 3) cut_depth();
      pass_ = in_chunks(task_, limit_);
      const double seconds =
          dense_seconds(task_, true, backward) * (is_shared(pass, problem.rank) ? 1 : lead_);
      if (room_ < limit_) pass_ = in_chunks(task_, room_);
      const std::pair cost{std::max<int64_t>(DenseWorkspace(task_).total() - room_, 0), seconds};
      if (!best || cost < least) best = pass_, least = cost;
    }
    return best;
  }

 private:
  // Whole, unless one tile of one group would take much of the workspace.
  void cut_depth() {
    const Axis& axis = task_.problem.axes()[0];
    pass_.groups = pass_.tiles = 1;
    pass_.channels = task_.made();
    int64_t outputs = divide_up(axis.padded(), axis.stride);
    const auto cut = [&] {
      return cut_axis(axis, {.outputs = static_cast<int>(outputs), .backward = pass_.backward});
    };
    pass_.tiling.axes[0] = axis.repeats_samples() ? cut() : whole_axis(axis);
    while (outputs > 1 && DenseWorkspace(task_).sums > room_ / 2) {
      outputs = divide_up(outputs, 2);
      pass_.tiling.axes[0] = cut();
    }
  }

  DensePass pass_;
  DenseTask task_;
  int64_t limit_;
  int64_t room_;
  double lead_;
};

}  // namespace

int DensePass::peak_exponent() const {
  return 14 - divide_up(static_cast<int>(std::bit_width<unsigned>(points() - 1)), 2);
}

int peak_parts(const Problem& problem, Role role) {
  constexpr int64_t kValuesABlock = 16384;
  const int64_t channels = role == Role::kInput ? problem.group_inputs : problem.group_outputs;
  return static_cast<int>(
      std::min<int64_t>(divide_up(channels * problem.plane_size(role), kValuesABlock), 1024));
}

DenseWorkspace::DenseWorkspace(const DenseTask& task) {
  const auto& [problem, pass, precision, device, checked] = task;
  const auto spectra = [&](int64_t rows, int64_t channels, int value_bytes) {
    // In floating point, since a first try at a huge problem can be beyond any integer.
    const double size =
        static_cast<double>(pass.groups) * static_cast<double>(rows) *
        static_cast<double>(round_up(channels, kQuad) * pass.points() * value_bytes);
    return static_cast<int64_t>(std::min(size, 0x1p58));
  };
  const int64_t filter_rows = task.summed() * task.depth(Role::kTaps);
  const auto signal = [&](Role role, int64_t channels) {
    return spectra(pass.tiles * task.depth(role), channels, precision.bytes());
  };
  const auto norms = [&](int64_t rows, int64_t channels) {
    return round_up(spectra(rows, channels, sizeof(PlaneNorms)) / pass.points(), 16);
  };
  filter_norms = spectra(filter_rows, pass.channels, precision.bytes());
  filter_exponents = filter_norms + norms(filter_rows, pass.channels);
  filter_bytes = filter_exponents + 4 * problem.groups * task.made();
  result = signal(pass.source(), task.summed());
  sums = result + (pass.backward || !task.sums_few() ? signal(pass.result(), pass.channels) : 0);
  source_norms = sums + (pass.backward ? spectra(filter_rows * pass.slices, pass.channels, 4) : 0);
  result_norms = source_norms + norms(pass.tiles * task.depth(pass.source()), task.summed());
  sum_norms = result_norms + norms(pass.tiles * task.depth(pass.result()), pass.channels);
  scales = sum_norms + (pass.backward ? norms(filter_rows, pass.channels) : 0);
  const int64_t words_a_set =
      peak_parts(problem, Role::kInput) + peak_parts(problem, Role::kOutput) + 2;
  bytes = scales + 4 * problem.groups * (problem.batch * words_a_set + 1);
}

std::string_view dense_unsupported_reason(const Problem& problem, Format precision,
                                          const Device& device) {
  if (precision != kFp32 && precision != kFp16 && precision != kBf16) {
    return "it has only fp32, fp16 and bf16 operands";
  }
  if (!device.has_tensor_cores()) return "it needs a GPU of sm_80 or later and a build with CUDA";
  if (problem.dtype == kFp64) return "it does not read fp64 tensors";
  double points = 1;
  for (const Axis& axis : problem.axes()) {
    points *= static_cast<double>(axis.padded());
    if (axis.stride > kLongestFftSize * kLongestFftSize || axis.dilation > kMostValues >> 15) {
      return "it serves strides and dilations of up to 2^14";
    }
  }
  const int64_t channels = problem.groups * std::max(problem.group_inputs, problem.group_outputs);
  const double filters = static_cast<double>(problem.group_inputs * problem.group_outputs) *
                         static_cast<double>(problem.plane_size(Role::kTaps));
  if (points > kMostValues || std::max(points * static_cast<double>(channels), filters) >= 0x1p31) {
    return "it serves up to 2^29 values in a padded channel, and under 2^31 in an item or in a "
           "group's filters";
  }
  if (problem.batch * problem.groups > kMostValues >> 5 || channels > kMostValues >> 5) {
    return "it takes up to 2^24 channels, and 2^24 items times groups";
  }
  return {};
}

std::optional<dense::Plan> plan_dense(const Problem& problem, Format precision,
                                      const Device& device, int64_t workspace_limit, int64_t room,
                                      double lead) {
  // Beyond this, the spectra's lines could overflow an index.
  constexpr int64_t kMostBytes = int64_t{1} << 35;
  PassPlanner planner(problem, precision, device, std::min(workspace_limit, kMostBytes),
                      std::min(room, kMostBytes), lead);
  const auto forward = planner.fastest(false);
  const auto backward = planner.fastest(true);
  if (!forward || !backward) return std::nullopt;
  for (const DensePass& pass : {*forward, *backward}) {
    const DenseTask task{problem, pass, precision, device};
    if (task.all_tiles() > 2 * kMostValues || DenseWorkspace(task).total() > kMostBytes) {
      return std::nullopt;
    }
  }
  return dense::Plan{*forward, *backward};
}

namespace dense {

Supported<Plan> plan(const Job& job) {
  const auto& [problem, request, device, engine, precision] = job;
  const bool simulated = engine == Engine::kSimulated;
  if (problem.depthwise()) return "it is not meant for depthwise layers";
  if (const auto why = dense_unsupported_reason(problem, precision, device); !why.empty())
    return why;
  if (problem.empty()) return Plan{};
  const int64_t overhead = simulated ? 16 : 1;  // Copies of spectra in fp32.
  std::optional<Plan> found = plan_dense(problem, precision, device, request.workspace_limit,
                                         request.workspace_limit / overhead, lead_over_shared(job));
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
    const DenseTask task{job.problem, plan.making(made), job.precision, job.device};
    seconds[made] = dense_seconds(task, made != Role::kTaps, made == Role::kTaps) +
                    (job.checked() ? dense_levels_seconds(task, made) : 0);
  }
  return seconds;
}

void describe(std::ostream& text, const Job& job, const Plan& plan, Role made) {
  describe_tiling(text, job, plan.tilings(), made);
  describe_chunks(text, plan.chunks);
}

}  // namespace dense
}  // namespace halfwave
