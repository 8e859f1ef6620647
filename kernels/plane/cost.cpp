#include "kernels/plane/cost.h"

#include <algorithm>
#include <cmath>

#include "kernels/core/arithmetic.h"
#include "kernels/plane/memory.h"

namespace halfwave {
namespace {

// These are fitted together to timings of many arrangements on an H100 and an H200, so no one of
// them is a fact about the card. First the cycles of a busy multiprocessor, for each:
constexpr double kBusyProduct = 1.5;  // mma of depth 16
constexpr double kBusyInstruction = 0.094;
constexpr double kBusySharedRow = 0.43;      // 128 bytes of shared memory
constexpr double kBusyRequest = 0.17;        // line of cache that an access touches
constexpr double kBusyCrowdedRequest = 1.2;  // more for a pixel, with little cache
constexpr double kBusySector = 0.36;         // 32 bytes to or from L2
constexpr double kBusyPartStore = 1.5;       // part of a sector that is written
constexpr double kBusySpill = 1.1;           // register that a warp lacks
constexpr double kBusyTableRow = 0.72;       // 128 bytes of a table read in place
// Of a warp that runs alone, for each:
constexpr double kAloneProduct = 8;
constexpr double kAloneInstruction = 0.28;
constexpr double kAloneSharedRow = 2.3;
constexpr double kAloneRequest = 0.64;
constexpr double kAloneTableRow = 37;
constexpr double kAloneWarpGroup = 840;  // step of a warp group, which meets twice
constexpr double kAloneChunk = 680;      // of pixels
constexpr double kAlonePixelSpill = 12;  // in place of the next, with pixels
constexpr double kAloneSpill = 53;
constexpr double kAloneStep = 140;
constexpr double kAloneWarpTile = 3600;  // of the taps, which waits for its tables
constexpr double kAloneGradient = 5500;
constexpr double kAloneGather = 930;  // of one worker's sum
constexpr double kAloneBlock = 1200;
// Instructions of each warp in each step, and more for what complicates it.
constexpr double kStepInstructions = 170;
constexpr double kCutInstructions = 97;
constexpr double kVolumeInstructions = 220;
constexpr double kPixelInstructions = 21;

// Shares of the needed registers that do stay in use, and more for pixels.
constexpr double kRegisterMargin = 0.9;
constexpr double kWarpGroupMargin = 0.82;
constexpr double kVolumeMargin = 0.88;
constexpr double kPixelRegisters = 10;
constexpr double kRegisterDoubt = 8;
constexpr double kVolumeSpill = 6;     // What a volume keeps is read and written in every step.
constexpr double kIdleRegisters = 20;  // Spilt first, and seldom read back.

constexpr double kCyclesPerSecond = 1.75e9;
constexpr double kBytesPerCycle = 50;  // Of main memory, for each multiprocessor.
constexpr double kLaunchSeconds = 5.3e-6;
constexpr double kBriefSeconds = 2.6e-6;  // So short a kernel pays half of that.
constexpr double kSumSeconds = 3.4e-6;

double with_launch(double seconds) {
  return seconds + kLaunchSeconds / (1 + std::pow(kBriefSeconds / seconds, 2));
}

// The count of registers is uncertain, so the expected spills set in gradually.
double spills(const PlaneShape& shape) {
  const double margin = shape.group_warps() > 1 ? kWarpGroupMargin
                        : shape.is_volume()     ? kVolumeMargin
                                                : kRegisterMargin;
  const double excess = margin * needed_registers(shape) - allowed_registers(shape) +
                        (shape.source.channels_last ? kPixelRegisters : 0);
  const double lacking = kRegisterDoubt * std::log1p(std::exp(excess / kRegisterDoubt));
  return lacking * (1 + lacking / kIdleRegisters) * (shape.is_volume() ? kVolumeSpill : 1);
}

// Shared memory is taken from the cache, in steps. Spills and the loads in flight need the rest,
// a whole line for each pixel. This is 1 where the least is left.
double crowding(const PlaneShape& shape, const Device& device) {
  constexpr int kStep = 32 << 10;
  const int used = shape.block.blocks_per_multiprocessor * (PlaneMemory(shape).bytes + 1024);
  const int steps_left = 1 + greater(device.shared_bytes_per_multiprocessor - used, 0) / kStep;
  return 1.0 / (steps_left * steps_left);
}

double tensor_bytes(const PlaneTask& task) {
  const Problem& problem = task.problem;
  const int64_t samples =
      problem.plane_size(Role::kOutput) +
      problem.plane_size(Role::kInput) * (int{task.pass.result} + int{task.pass.grad_taps});
  return static_cast<double>(problem.batch * problem.groups) *
         static_cast<double>(samples * problem.dtype.bytes());
}

}  // namespace

PlaneCost::PlaneCost(const PlaneTask& task, const PlaneShape& shape) : task_(task), shape_(shape) {}

double PlaneCost::Cycles::shared_by(double warp_groups) const {
  return std::sqrt(warp_groups * busy * warp_groups * busy + alone * alone);
}

PlaneCost::Cycles PlaneCost::step_cycles() const {
  const StepArithmetic arithmetic(shape_);
  const StepTraffic traffic(shape_, task_.problem.groups);
  const int warps = shape_.group_warps();
  const bool pixels = shape_.source.channels_last;
  const double bookkeeping =
      kStepInstructions + (pixels ? kPixelInstructions : 0) +
      (shape_.is_volume() ? kVolumeInstructions : cut_axes(shape_) * kCutInstructions);
  const double instructions = arithmetic.others + traffic.shared_rows / 4 + warps * bookkeeping;
  const double table_rows = shape_.block.tables_in_place ? traffic.table_rows : 0;
  const double spilt = spills(shape_);

  const double busy =
      kBusyProduct * task_.device.mma_slowdown() * arithmetic.products +
      kBusyInstruction * instructions + kBusySharedRow * traffic.shared_rows +
      kBusyRequest * traffic.requests + kBusySector * traffic.sectors +
      kBusyPartStore * traffic.part_stores + kBusyTableRow * table_rows +
      kBusySpill * spilt * warps +
      (pixels ? kBusyCrowdedRequest * traffic.requests * crowding(shape_, task_.device) : 0);
  const double each_warp = kAloneProduct * arithmetic.products + kAloneInstruction * instructions +
                           kAloneSharedRow * traffic.shared_rows +
                           kAloneRequest * traffic.requests + kAloneTableRow * table_rows;
  const double waits = kAloneStep + (warps > 1 ? kAloneWarpGroup : 0) +
                       (pixels ? kAloneChunk * shape_.channels_last_chunks() : 0);
  return {busy, each_warp / warps + waits + (pixels ? kAlonePixelSpill : kAloneSpill) * spilt};
}

PlaneCost::Cycles PlaneCost::filter_cycles() const {
  if (!shape_.pass.result) return {};
  const PlaneExtent& taps = shape_.taps.extent;
  const int warp_tiles = shape_.depth_taps * shape_.fft_columns / 16;
  const double mma =
      3 * (mma_count(16, taps.rows, taps.columns) + mma_count(16, shape_.fft_rows, taps.rows));
  const double instructions = taps.rows * taps.columns / 4.0 + 3 * shape_.fft_rows;
  const int turns = divide_up(warp_tiles, shape_.block.workers * shape_.group_warps());
  return {
      warp_tiles * (kBusyProduct * mma + kBusyInstruction * instructions) / shape_.block.workers,
      turns * (kAloneProduct * mma + kAloneInstruction * instructions + kAloneWarpTile)};
}

PlaneCost::Cycles PlaneCost::gradient_cycles() const {
  if (!shape_.pass.grad_taps) return {};
  const int rows = round_up(shape_.taps.extent.rows, 16);
  const double mma = 3 * shape_.depth_taps *
                     (mma_count(rows, shape_.fft_columns, shape_.fft_rows) +
                      mma_count(rows, shape_.taps.extent.columns, shape_.fft_columns));
  const double gather = kAloneGather * shape_.depth_taps * (shape_.block.workers - 1);
  return {2 * kBusyProduct * mma / shape_.block.workers,
          2 * kAloneProduct * mma / shape_.group_warps() + gather + kAloneGradient};
}

double PlaneCost::seconds(int64_t tiles, int slices) const {
  const Arrangement& block = shape_.block;
  const double steps = real(divide_up(tiles, int64_t{slices} * block.workers)) * shape_.steps;
  const auto wave = [&](int64_t blocks) {
    const double warp_groups = real(blocks * shape_.warp_groups());
    return kAloneBlock + filter_.shared_by(warp_groups) + steps * step_.shared_by(warp_groups) +
           gradient_.shared_by(warp_groups);
  };
  // Of the multiprocessor with the most.
  const int multiprocessors = task_.device.multiprocessors;
  const int64_t blocks =
      divide_up(divide_up(task_.problem.groups, block.channels) * slices, multiprocessors);
  const int resident = block.blocks_per_multiprocessor;
  const double compute = real(blocks / resident) * wave(resident) +
                         (blocks % resident > 0 ? wave(blocks % resident) : 0);
  const double memory = tensor_bytes(task_) / multiprocessors / kBytesPerCycle *
                        task_.device.scalar_speed() / task_.device.memory_speed();
  const bool sums = slices > 1 && (shape_.pass.grad_taps || shape_.pass.grad_bias);
  return with_launch(std::sqrt(compute * compute + memory * memory) /
                     (kCyclesPerSecond * task_.device.clock_speed())) +
         (sums ? kSumSeconds : 0);
}

double PlaneCost::least_seconds(const PlaneTask& task, const PlaneShape& shape, int64_t tiles) {
  const StepArithmetic work(shape);
  const double steps =
      static_cast<double>(tiles) * static_cast<double>(task.problem.groups) * shape.steps;
  return with_launch(steps * (kBusyProduct * work.products + kBusyInstruction * work.others) /
                     task.device.multiprocessors / (kCyclesPerSecond * task.device.clock_speed()));
}

}  // namespace halfwave
