#include "kernels/toeplitz/cost.h"

#include <cmath>

namespace halfwave::toeplitz {
namespace {

constexpr double kInstructionCycles = 0.3;  // Of a busy multiprocessor.

// Those that it takes over one warp's batch, without the copies.
double arithmetic_cycles(const ToeplitzShape& shape, const Device& device) {
  constexpr double kMmaCycles = 1.7;
  constexpr double kLoadCycles = 3;
  constexpr double kOutsideCycles = 3.3;  // To add a block's products of parts to its sums.
  const ToeplitzTiles& tiles = shape.tiles;
  const double terms = shape.parts() * (shape.parts() + 1) / 2.0;
  const int rows = shape.live_rows().end - shape.live_rows().first;
  const Interval live = shape.live_blocks();
  const double loads = rows * (!shape.grad_taps ? (live.end - live.first) / 2.0
                               : shape.compact  ? 2
                                                : tiles.blocks * shape.fragments());
  const double sums = shape.grad_taps ? tiles.planes * shape.row_taps * 4 * shape.fragments()
                                      : 2 * tiles.group_rows * tiles.blocks;
  const int outside = shape.parts() > 1 && !shape.grad_taps
                          ? shape.depth_taps * shape.row_taps * tiles.group_rows * tiles.blocks
                          : 0;
  return kInstructionCycles * (4 * sums + 40) + kOutsideCycles * outside +
         greater(shape.depth_taps, tiles.planes) * terms *
             std::hypot(kMmaCycles * device.mma_slowdown() * mma_count(shape), kLoadCycles * loads);
}

// The work of the multiprocessor that has the most.
struct Share {
  Share(const Launch& launch, const Device& device)
      : blocks(real(divide_up<int64_t>(launch.blocks(), device.multiprocessors))),
        waves(std::ceil(blocks / launch.resident_blocks)),
        turns(divide_up(divide_up(launch.arguments.tiles, launch.shape.tiles.count),
                        launch.arguments.slices.value * launch.shape.workers())) {}

  double blocks;
  double waves;
  double turns;
};

double contiguous_cycles(const Launch& launch, const Device& device) {
  constexpr double kTripCycles = 750;
  constexpr double kRowCycles = 1.6;  // For a store that begins a line of the cache.
  constexpr double kStackSlowdown = 1.15;
  const ToeplitzShape& shape = launch.shape;
  const int count = shape.tiles.count;
  // Parts take long to make, and have chains of waits that few warps are left to hide.
  const double splitting = shape.parts() > 1 ? 2.2 : 1;
  const double alone = shape.parts() > 1 ? 3.7 : 1;
  const auto copies = [&](const CopiedRegion& region, bool read) {
    const bool through_registers = read && shape.needs_registers(region);
    const double each = region.realigned    ? 50
                        : through_registers ? 8 + 2 * shape.parts() * region.vector
                                            : 6.5;
    return kInstructionCycles * ((shape.whole ? 1 : count) * 26 + count * region.turns() * each) +
           (read || shape.whole ? 0 : kRowCycles * count * region.rows);
  };
  const int trips = shape.stacked() ? 1 : shape.depth_taps;
  const double windows = shape.stacked() ? 2 - 1.0 / shape.tiles.planes : trips;
  const double busy =
      arithmetic_cycles(shape, device) +
      splitting * (windows * copies(shape.window, true) + copies(shape.tile, shape.grad_taps));
  const auto [blocks, waves, turns] = Share(launch, device);
  return (turns + (shape.compact && shape.grad_taps ? 1.5 : 0.5)) *
         std::hypot(blocks * shape.warps * busy * (shape.stacked() ? kStackSlowdown : 1),
                    waves * (trips * kTripCycles + alone * busy));
}

double channels_last_cycles(const Launch& launch, const Device& device) {
  constexpr double kLockstepSlowdown = 1.2;
  constexpr double kBarrierCycles = 720;  // Of a step, and where it waits for the one stage.
  constexpr double kWaitCycles = 1870;
  constexpr double kPixelCycles = 1.35;  // For a request, whatever its size.
  constexpr double kStartCycles = 3300;
  constexpr double kDiagonalCycles = 100;  // For each row of the gradient.
  const ToeplitzShape& shape = launch.shape;
  const auto [blocks, waves, turns] = Share(launch, device);
  const int pixels =
      shape.tiles.count * (shape.depth_taps * shape.window.rows * shape.window.columns +
                           shape.height() * shape.width());
  const double requests = pixels * (shape.bulk_loads ? 1 : 1.5 * 8 / shape.channel_vector);
  const double waits =
      shape.depth_taps * (shape.grad_taps && shape.stages == 1 ? kWaitCycles : kBarrierCycles);
  const double step = std::hypot(
      blocks * shape.warps * kLockstepSlowdown * arithmetic_cycles(shape, device) + waves * waits,
      blocks * requests * kPixelCycles);
  return turns * step +
         waves * (kStartCycles + (shape.grad_taps ? shape.row_taps * kDiagonalCycles : 0));
}

}  // namespace

double mma_count(const ToeplitzShape& shape) {
  const Interval live = shape.live_blocks();
  const int rows = shape.tiles.group_rows;
  const double band = !shape.grad_taps ? lesser(shape.band, live.end - live.first) / 2.0
                      : shape.compact  ? 1
                                       : shape.fragments();
  const int taps = shape.compact ? lesser(shape.row_taps, shape.window.rows) : shape.row_taps;
  return band * taps * rows * shape.tiles.blocks;
}

// Fitted to about 400 timings on an H200, with an error of 11% (root mean square), and in fp32 to
// 220, with 15%.
double seconds_of(const Problem& problem, const Device& device, const Launch& launch) {
  constexpr double kLaunchSeconds = 5e-6;
  constexpr double kNextLaunchSeconds = 3e-6;
  const ToeplitzShape& shape = launch.shape;
  // A large filter's bands take registers, and leave fewer warps to hide each other's waits.
  const double taps =
      shape.row_taps * launch.arguments.row_chunks.value * launch.arguments.taps_across.value;
  const double crowding = shape.compact ? 1 : 1 + taps / (shape.grad_taps ? 4e3 : 1e4);
  const double cycles = shape.channels_last() ? channels_last_cycles(launch, device)
                                              : crowding * contiguous_cycles(launch, device);
  const double memory = problem.signal_bytes() / (4e12 * device.memory_speed());
  const double layout = shape.channels_last()   ? 1e-6 + 0.1 * memory
                        : problem.channels_last ? device.transposing_seconds(problem.signal_bytes())
                                                : 0;
  return kLaunchSeconds + std::hypot(cycles / (1.75e9 * device.clock_speed()), memory) + layout +
         (shape.grad_taps && launch.arguments.slices.value > 1 ? kNextLaunchSeconds : 0);
}

}  // namespace halfwave::toeplitz
