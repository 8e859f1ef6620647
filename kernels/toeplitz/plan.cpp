#include "kernels/toeplitz/plan.h"

#include <algorithm>
#include <limits>

#include "kernels/core/planning/sharing.h"
#include "kernels/toeplitz/cost.h"

namespace halfwave::toeplitz {
namespace {

constexpr int kMostLineTaps = 257;
constexpr int kMostTaps = 64;
constexpr int kHighestStack = 9;
constexpr int kMostSums = 112;          // In a lane.
constexpr int kMostUnrolledMmas = 800;  // More would take long to compile.

// On dense, aligned tensors.
Launch launch_for(const Problem& problem, const Device& device, Role made, ToeplitzTiles tiles) {
  SumOperands operands;
  for (const Role role : kResults) {
    TensorView& view = operands.values[role];
    view.element = scalar_of(problem.dtype);
    const bool channels_last = tiles.channels_last() && role != Role::kTaps;
    int64_t stride = channels_last ? problem.groups : 1;
    for (int i = 1; i <= problem.rank; ++i) {
      view.strides[kMaxRank - i] = stride;
      stride *= problem.axes()[problem.rank - i].length(role);
    }
    view.item_stride = channels_last || role == Role::kTaps ? stride : stride * problem.groups;
    view.channel_stride = channels_last ? 1 : stride;
  }
  return {direct_sum(problem, made, operands), made, tiles, device};
}

// The outputs, or the inputs, on the last axis but `from_last`.
int size_of(const Problem& problem, Role made, int from_last) {
  const Role tiled = made == Role::kInput ? Role::kInput : Role::kOutput;
  return static_cast<int>(problem.axes()[problem.rank - 1 - from_last].length(tiled));
}

int64_t dilation_of(const Axis& axis) { return axis.taps > 1 ? axis.dilation : 1; }

bool is_shared(const ToeplitzShape& shape) {
  const auto [group_rows, groups, blocks, count, channels, planes] = shape.tiles;
  if (shape.whole) return false;
  if (shape.line) return groups == 16 ? blocks == 7 : groups == 4 && blocks == 3;
  const auto is = [&](int rows, int high, int wide) {
    return group_rows == rows && groups == high && blocks == wide;
  };
  // With channels last, only small tiles fit.
  if (channels > 1) return channels == 16 && (is(2, 16, 3) || is(4, 4, 2));
  return is(4, 16, 4) || is(2, 16, 6) || is(4, 4, 3) || is(2, 8, 2);
}

// Their kernels are made for one number of rows, so a model whose sizes change gets few of them.
bool has_compact_planes(const Job& job) {
  if (job.problem.rank != 2) return false;
  const auto axes = job.problem.axes();
  const auto is_small = [](const Axis& axis) {
    return std::max(axis.size, axis.outputs()) <= kLargestCompact;
  };
  return std::ranges::all_of(axes, is_small) && dilation_of(axes[0]) == 1 &&
         (axes[0].size == axes[1].size || has_lasting_sizes(job));
}

ToeplitzTiles fastest_tiles(const Job& job, Role made) {
  const Problem& problem = job.problem;
  ToeplitzTiles best{.blocks = 1};
  double least = std::numeric_limits<double>::infinity();
  const double lead = lead_over_shared(job);
  const auto compare = [&](ToeplitzTiles tiles) {
    const Launch launch = launch_for(problem, job.device, made, tiles);
    if (!launch.fits(job.device)) return;
    if (tiles.group_rows > 1 && mma_count(launch.shape) > kMostUnrolledMmas) return;
    // Near ties go to the first, so that problems of similar sizes get one kernel.
    const double seconds =
        seconds_of(problem, job.device, launch) * (is_shared(launch.shape) ? 1 : lead);
    if (seconds >= 0.98 * least) return;
    least = seconds;
    best = tiles;
  };
  const bool reads_channels_last = problem.channels_last && problem.rank > 1 &&
                                   problem.dtype != kFp32 && problem.groups % 2 == 0;
  const Axis& depth = problem.axes()[0];
  const bool stacks = problem.rank == 3 && depth.taps > 1 && depth.taps <= kHighestStack &&
                      depth.dilation == 1 && size_of(problem, made, 2) > 1;
  const auto consider = [&](ToeplitzTiles tiles) {
    tiles.count = 16 / tiles.groups;
    compare(tiles);
    if (stacks) {
      ToeplitzTiles stacked = tiles;
      stacked.planes = static_cast<int>(depth.taps);
      compare(stacked);
    }
    for (tiles.channels = 32; reads_channels_last && tiles.channels >= 8; tiles.channels /= 2)
      compare(tiles);
  };
  const bool line = problem.rank == 1;
  if (has_compact_planes(job)) {
    consider({.group_rows = size_of(problem, made, 1),
              .groups = 1,
              .blocks = divide_up(size_of(problem, made, 0), 8)});
  }
  for (int group_rows = line ? 1 : 4; group_rows > 0; group_rows /= 2) {
    // A line's rows lie end to end, and so must be an odd number of blocks long.
    for (int blocks = line ? 9 : 8; blocks > 0; blocks -= line ? 2 : 1) {
      if (4 * group_rows * blocks > kMostSums) continue;
      const int rows =
          line ? divide_up(size_of(problem, made, 0), 8 * blocks)
               : divide_up(size_of(problem, made, 1),
                           static_cast<int>(dilation_of(problem.axes()[problem.rank - 2])));
      const int groups = divide_up(rows, group_rows);
      if (groups < 16) consider({group_rows, groups, blocks});
      for (int cut = 16; cut >= 4; cut /= 2) {
        if (cut <= groups) consider({group_rows, cut, blocks});
      }
    }
  }
  return best;
}

}  // namespace

// The tiles are small, so that one flag costs little, and quick to compile.
std::optional<Launch> repair_launch(const Job& job, Role made, const SumTask& task) {
  const DirectSum& sum = task.sum;
  if (!task.may_use_tensor_cores || !job.device.has_tensor_cores()) return {};
  const bool of_taps = made == Role::kTaps;
  // A flagged block must lie in one tile, and a dilated filter's tiles skip rows.
  const bool dilated = std::ranges::any_of(job.problem.axes(),
                                           [](const Axis& axis) { return dilation_of(axis) > 1; });
  if (unsupported_reason(job.problem, job.device).empty() && !dilated &&
      (of_taps || !sum.blocks.line)) {
    const int wide = sum.blocks.line ? 7 : size_of(job.problem, made, 0) > 16 ? 4 : 2;
    const Launch launch(task, made, {.blocks = of_taps ? wide : 2}, job.device);
    const bool gated = task.format.source_gate || task.format.filter_gate;
    if (!gated && launch.fits(job.device)) return launch;
  }
  // Many channels gain more from sharing their samples, and a short gradient has too few tiles.
  const bool gains =
      of_taps ? sum.across.results >= 512 : lesser(sum.made, sum.summed) < Blocks::kSide;
  if (!sum.blocks.line || !sum.across.slides() || job.problem.dtype == kFp64 || !gains) return {};
  const int reach = lesser(sum.across.taps, sum.across.results);
  // To this kernel a gradient is a sum like any other.
  return Launch(task, Role::kOutput,
                {.blocks = reach <= 2048    ? 1
                           : reach <= 65536 ? 3
                                            : 7},
                job.device);
}

std::string_view unsupported_reason(const Problem& problem, const Device& device) {
  if (!device.has_tensor_cores()) return "it needs a GPU of sm_80 or later and a build with CUDA";
  if (problem.dtype == kFp64) return "it does not read fp64 tensors";
  if (!problem.depthwise()) return "it serves only depthwise layers";
  int64_t tiles = problem.batch;
  for (const Axis& axis : problem.axes()) {
    if (axis.stride > 1) return "it has no stride";
    if (axis.repeats_samples()) return "it pads only with zeros";
    const bool last = &axis == &problem.axes().back();
    if ((last ? axis.span() : std::max(axis.taps, dilation_of(axis))) >
        (problem.rank == 1 ? kMostLineTaps : kMostTaps))
      return "it takes up to 64 taps an axis, or 257 on a line. Along the last axis, a dilation's "
             "gaps count";
    if (axis.padded() > 1 << 30) return "an axis may have 2^30 samples with its padding";
    if (last && problem.rank > 1 && axis.padded() > kLongestRow)
      return "a plane's rows must have under 2^23 samples with their padding";
    tiles *= last ? divide_up(axis.padded(), 8) : axis.padded();
    if (tiles > 1 << 30) return "a channel may have 2^33 samples in all its items";
  }
  return {};
}

Supported<Plan> plan(const Job& job) {
  const Problem& problem = job.problem;
  if (const auto why = unsupported_reason(problem, job.device); !why.empty()) return why;
  if (job.precision != problem.dtype) return "it computes in the tensors' own precision";
  Plan plan;
  for (const Role made : kResults) {
    if (problem.empty()) break;
    plan.tiles[made] = fastest_tiles(job, made);
    const Launch launch = launch_for(problem, job.device, made, plan.tiles[made]);
    if (!launch.fits(job.device)) return "the filter does not fit the card's shared memory";
  }
  return plan;
}

PerResult<double> cost(const Job& job, const Plan& plan) {
  PerResult<double> seconds;
  if (job.problem.empty()) return seconds;
  for (const Role made : kResults) {
    seconds[made] = seconds_of(job.problem, job.device,
                               launch_for(job.problem, job.device, made, plan.tiles[made]));
  }
  return seconds;
}

void describe(std::ostream& text, const Job& job, const Plan& plan, Role made) {
  const Launch launch = launch_for(job.problem, job.device, made, plan.tiles[made]);
  const ToeplitzShape& shape = launch.shape;
  text << "\n  tiles: " << shape.height() << 'x' << shape.width() << ", " << shape.tiles.count
       << " a warp, in groups of " << shape.tiles.group_rows
       << " rows\n  kernel: " << launch.blocks() << " blocks of " << shape.warps
       << (shape.channels_last() ? " warps with a channel each, "
           : shape.stacked()     ? " warps with a plane each, "
                                 : " warps, ")
       << launch.call().shared_bytes << " bytes of shared memory";
}

int64_t workspace(const Job& job, const Plan& plan) {
  const bool transposes =
      job.problem.channels_last &&
      std::ranges::any_of(kResults, [&](Role made) { return !plan.tiles[made].channels_last(); });
  return transposes ? static_cast<int64_t>(job.problem.signal_bytes()) : 0;
}

}  // namespace halfwave::toeplitz
