#include "kernels/toeplitz/plan.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/core/planning/sharing.h"

namespace halfwave::toeplitz {
namespace {

constexpr int kMostLineTaps = 257;
constexpr int kMostTaps = 64;
constexpr int kMostSums = 112;          // In a lane.
constexpr int kMostUnrolledMmas = 800;  // More would take long to compile.

// On contiguous, aligned tensors.
Launch launch_for(const Problem& problem, const Device& device, Role made, ToeplitzTiles tiles) {
  SumOperands operands;
  for (const Role role : kResults) {
    TensorView& view = operands.values[role];
    view.element = scalar_of(problem.dtype);
    int64_t stride = 1;
    for (int i = 1; i <= problem.rank; ++i) {
      view.strides[kMaxRank - i] = stride;
      stride *= problem.axes()[problem.rank - i].length(role);
    }
    view.item_stride = view.channel_stride = stride;
  }
  return {direct_sum(problem, made, operands), made, tiles, device};
}

double mma_count(const ToeplitzShape& shape) {
  const Interval live = shape.live_blocks();
  const double band =
      shape.grad_taps ? divide_up(shape.band, 2) : lesser(shape.band, live.end - live.first) / 2.0;
  return band * shape.row_taps * shape.tiles.group_rows * shape.tiles.blocks;
}

// Within a third of the times of the benchmark's cases on an H200.
double seconds_of(const Problem& problem, const Device& device, const Launch& launch) {
  constexpr double kMmaCycles = 1.7;  // Of a busy multiprocessor, as are the next two.
  constexpr double kInstructionCycles = 0.3;
  constexpr double kLoadCycles = 3;
  constexpr double kTripCycles = 1500;  // Of a warp alone, as is the next.
  constexpr double kAloneSlowdown = 7;
  const double cycles_a_second = 1.75e9 * device.clock_speed();
  const double bytes_a_second = 4e12 * device.memory_speed();
  constexpr double kLaunchSeconds = 4e-6;
  constexpr double kNextLaunchSeconds = 3e-6;
  const ToeplitzShape& shape = launch.shape;
  const ToeplitzTiles& tiles = shape.tiles;

  const auto copies = [&](const CopiedRegion& region, bool read) {
    const bool through_registers = read && (shape.parts() > 1 || region.vector == 1);
    const int lanes = round_up(region.columns / region.vector, region.lanes_across());
    return tiles.count * (20 + divide_up(lanes * region.rows, 32) *
                                   (through_registers ? 8 + 2 * shape.parts() * region.vector : 6));
  };
  const double terms = shape.parts() * (shape.parts() + 1) / 2.0;
  const int rows = shape.row_taps + tiles.group_rows - 1;
  const Interval live = shape.live_blocks();
  const double loads = rows * (shape.grad_taps ? tiles.blocks * divide_up(shape.band, 2)
                                               : (live.end - live.first) / 2.0);
  const double sums =
      shape.grad_taps ? shape.row_taps * 2 * shape.band : 2 * tiles.group_rows * tiles.blocks;
  const double instructions = shape.depth_taps * copies(shape.window, true) +
                              copies(shape.tile, shape.grad_taps) + 4 * sums + 40;
  const double busy =
      kInstructionCycles * instructions +
      shape.depth_taps * terms *
          std::hypot(kMmaCycles * device.mma_slowdown() * mma_count(shape), kLoadCycles * loads);

  const int batches = divide_up(launch.arguments.tiles, tiles.count);
  const double turns = divide_up(batches, launch.arguments.slices.value * shape.warps) + 0.5;
  const int64_t blocks = divide_up<int64_t>(launch.blocks(), device.multiprocessors);
  const double compute =
      turns * std::hypot(real(blocks) * shape.warps * busy,
                         real(divide_up(blocks, launch.resident_blocks)) *
                             (shape.depth_taps * kTripCycles + kAloneSlowdown * busy));
  const double memory = problem.signal_bytes() / bytes_a_second;
  // Channels-last tensors are transposed, on the way in and on the way out.
  constexpr double kTransposeTrips = 2.3;
  return kLaunchSeconds + std::hypot(compute / cycles_a_second, memory) +
         (shape.grad_taps && launch.arguments.slices.value > 1 ? kNextLaunchSeconds : 0) +
         (problem.channels_last ? 2 * kNextLaunchSeconds + kTransposeTrips * memory : 0);
}

// The outputs, or the inputs, on the last axis but `from_last`.
int size_of(const Problem& problem, Role made, int from_last) {
  const Role tiled = made == Role::kInput ? Role::kInput : Role::kOutput;
  return static_cast<int>(problem.axes()[problem.rank - 1 - from_last].length(tiled));
}

bool is_shared(const ToeplitzShape& shape) {
  const auto [group_rows, groups, blocks, count] = shape.tiles;
  if (shape.whole) return false;
  if (shape.line) return groups == 16 ? blocks == 7 : groups == 4 && blocks == 3;
  return groups == 16 ? blocks == 4 && group_rows > 1
                      : groups == 4 && blocks == 2 && group_rows == 4;
}

ToeplitzTiles fastest_tiles(const Job& job, Role made) {
  const Problem& problem = job.problem;
  ToeplitzTiles best{.blocks = 1};
  double least = std::numeric_limits<double>::infinity();
  const double lead = lead_over_shared(job);
  const auto consider = [&](ToeplitzTiles tiles) {
    tiles.count = 16 / tiles.groups;
    if (4 * tiles.group_rows * tiles.blocks > kMostSums) return;
    const Launch launch = launch_for(problem, job.device, made, tiles);
    if (launch.shape.warp_bytes() > job.device.shared_bytes_per_block) return;
    if (tiles.group_rows > 1 && mma_count(launch.shape) > kMostUnrolledMmas) return;
    // Near ties go to the first, so that problems of similar sizes get one kernel.
    const double seconds =
        seconds_of(problem, job.device, launch) * (is_shared(launch.shape) ? 1 : lead);
    if (seconds >= 0.98 * least) return;
    least = seconds;
    best = tiles;
  };
  const bool line = problem.rank == 1;
  for (int group_rows = line ? 1 : 4; group_rows > 0; group_rows /= 2) {
    // A line's rows lie end to end, and so must be an odd number of blocks long.
    for (int blocks = line ? 9 : 8; blocks > 0; blocks -= line ? 2 : 1) {
      const int rows =
          line ? divide_up(size_of(problem, made, 0), 8 * blocks) : size_of(problem, made, 1);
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
  if (unsupported_reason(job.problem, job.device).empty() && (of_taps || !sum.blocks.line)) {
    const int wide = sum.blocks.line ? 7 : size_of(job.problem, made, 0) > 16 ? 4 : 2;
    const Launch launch(task, made, {.blocks = of_taps ? wide : 2}, job.device);
    const bool gated = task.format.source_gate || task.format.filter_gate;
    if (!gated && launch.shape.warp_bytes() <= job.device.shared_bytes_per_block) return launch;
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
    if (axis.stride > 1 || (axis.dilation > 1 && axis.taps > 1))
      return "it has no stride or dilation";
    if (axis.repeats_samples()) return "it pads only with zeros";
    if (axis.taps > (problem.rank == 1 ? kMostLineTaps : kMostTaps))
      return "it takes up to 64 taps an axis, or 257 on a line";
    if (axis.padded() > 1 << 30) return "an axis may have 2^30 samples with its padding";
    tiles *= &axis == &problem.axes().back() ? divide_up(axis.padded(), 8) : axis.padded();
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
    if (launch.shape.warp_bytes() > job.device.shared_bytes_per_block)
      return "the filter does not fit the card's shared memory";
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
       << " rows\n  kernel: " << launch.blocks() << " blocks of " << shape.warps << " warps, "
       << launch.call().shared_bytes << " bytes of shared memory";
}

int64_t workspace(const Job& job, const Plan& /*plan*/) {
  return job.problem.channels_last ? static_cast<int64_t>(job.problem.signal_bytes()) : 0;
}

}  // namespace halfwave::toeplitz
