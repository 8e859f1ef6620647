#include "kernels/plan/plane_cost.h"

#include <algorithm>
#include <cmath>

namespace halfwave {
namespace {

// Cycles, fitted to timings of many arrangements on an H100. Of a busy multiprocessor, for each:
constexpr double kBusyProduct = 1.2;  // mma of depth 16
constexpr double kBusyInstruction = 0.1;
constexpr double kBusySharedRow = 0.51;  // 128 bytes of shared memory
constexpr double kBusyRequest = 0.56;    // line of cache that an access touches
constexpr double kBusySector = 0.34;     // 32 bytes to or from L2
constexpr double kBusyPartStore = 1.6;   // part of a sector that is written
constexpr double kBusySpill = 14;        // register that a warp lacks
constexpr double kBusyTableRow = 2.1;    // 128 bytes of a table read in place
// Of a warp that runs alone, for each:
constexpr double kAloneProduct = 9.2;
constexpr double kAloneInstruction = 0.46;
constexpr double kAloneSharedRow = 1.2;
constexpr double kAloneRequest = 0.86;
constexpr double kAloneBarrier = 440;
constexpr double kAloneWait = 60;  // for a wide product
constexpr double kAloneSpill = 39;
constexpr double kAloneStep = 210;
constexpr double kAloneStrip = 1100;  // of the taps, which waits for its tables
constexpr double kAloneGradient = 3300;
constexpr double kAloneBlock = 1200;
// Instructions of each warp in each step, and more for what complicates it.
constexpr double kStepInstructions = 77;
constexpr double kCutInstructions = 49;
constexpr double kVolumeInstructions = 110;
constexpr double kPixelInstructions = 32;
constexpr double kTeamInstructions = 24;

constexpr double kRegisterMargin = 0.84;  // The compiler starts to spill before it must.

constexpr double kRowEndSectors = 3;
constexpr double kTeamMargin = 0.87;
constexpr double kVolumeMargin = 0.877;
constexpr double kPixelRegisters = 2.4;

constexpr double kWideProducts = 0.69;  // Of the cost, with half of them wide.

constexpr double kCyclesPerSecond = 1.75e9;
constexpr double kBytesPerCycle = 40;  // Of main memory, for each multiprocessor.
constexpr double kLaunchSeconds = 6.5e-6;
constexpr double kSumSeconds = 4.9e-6;

double products(int rows, int columns, int depth) { return rows / 16.0 * columns / 8 * depth / 16; }

// What a team does in one step, in instructions of a warp, however it is arranged.
struct Work {
  explicit Work(const PlaneShape& shape) : shape_(shape) {
    const double numbers = shape.period_down * shape.period_across / 128.0;
    const PlanePass& pass = shape.pass;
    analyse(shape.source, numbers);
    if (pass.grad_taps) {
      analyse(shape.input, numbers);
      instructions += numbers * (12 * shape.depth_taps);
    }
    if (pass.result) {
      const int rows = round_up(shape.result.extent.rows, 16);
      mma += terms_ * (products(rows, shape.period_across, shape.period_down) +
                       products(rows, shape.result.extent.columns, shape.period_across));
      instructions += numbers * (8 * shape.depth_taps + 4 + 2 * pack_) +
                      rows * shape.period_across / 64.0 * pack_ + 3 * move(shape.result);
    }
  }

  double mma = 0;
  double instructions = 0;

 private:
  void analyse(const PlaneSide& side, double numbers) {
    const PlaneExtent& plane = side.extent;
    mma += terms_ * (products(shape_.period_across, plane.rows, plane.columns) +
                     products(shape_.period_across, shape_.period_down, plane.rows));
    instructions +=
        (6 + pack_) * move(side) + plane.rows * shape_.period_across / 64.0 * pack_ + 4 * numbers;
  }

  // Returns the plane's blocks.
  double move(const PlaneSide& side) {
    const double blocks = side.extent.rows * side.extent.columns / 64.0;
    const bool folded = side.across.mode != PaddingMode::kZeros;
    instructions += blocks * (side.channels_last ? 4 : (folded ? 12.0 : 5.0) / side.extent.vector);
    return blocks;
  }

  const PlaneShape& shape_;
  int terms_ = shape_.operand == Scalar::kSplit ? 3 : 1;
  int pack_ = shape_.operand == Scalar::kSplit ? 6 : 1;
};

template <class Measure>
double over_sides(const PlaneShape& shape, Measure measure) {
  return measure(shape.source) + (shape.pass.result ? measure(shape.result) : 0) +
         (shape.pass.grad_taps ? measure(shape.input) : 0);
}

int cut_axes(const PlaneShape& shape) {
  const PlaneSide& side = shape.source;
  return int{!side.deep.whole()} + int{!side.down.whole()} + int{!side.across.whole()};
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

int needed_registers(const PlaneShape& shape) {
  constexpr int kAddressesAndSums = 40;
  constexpr int kForEachCut = 4;
  const PlanePass& pass = shape.pass;
  const HeldTables& held = shape.block.held;
  const bool alone = shape.team_warps() == 1;
  const auto fragments = [&](int rows, int columns) { return shape.words(rows, columns) / 32; };
  const int own = 16 * shape.block.strips;
  const int spectrum = own * shape.period_down / 32;
  const int result_rows = round_up(shape.result.extent.rows, 16);
  const int back = fragments(shape.result.extent.columns, shape.period_across);

  // What lives through the whole loop.
  int always = kAddressesAndSums + kForEachCut * cut_axes(shape);
  int halves = 0;
  const auto analyse = [&](const PlaneExtent& plane, bool own_tables) {
    halves += fragments(own, plane.rows);
    if (own_tables && held.across) always += fragments(own, plane.columns);
    if (own_tables && held.down) always += fragments(shape.period_down, plane.rows);
  };
  analyse(shape.source.extent, true);
  if (pass.grad_taps) {
    analyse(shape.input.extent, !shape.same_tables);
    always += (2 * shape.depth_taps - 1) * spectrum;
  }
  if (pass.result) {
    always += (shape.depth_taps - 1 + (held.filter ? shape.depth_taps : 0)) * spectrum +
              (held.up ? fragments(result_rows, shape.period_down) : 0) + (held.back ? back : 0);
  }
  const int late = shape.fetches_late() ? shape.fetch_words() : 0;
  always += shape.fetch_words() - late;
  if (shape.source.channels_last) always += shape.pixel_words(shape.pixel_lots());

  // And what each of the four stages adds.
  const int product = pass.result ? fragments(own, shape.period_down) : 0;
  if (shape.block.wide) {
    // Strip by strip, with the planes alive until the last.
    const int strip =
        2 * halves / shape.block.strips + (pass.grad_taps ? 2 : 1) * shape.period_down / 2;
    const int rows =
        pass.result ? 2 * fragments(16, shape.period_across) + shape.result.extent.columns / 2 : 0;
    const int planes = shape.block.strips > 1 ? shape.fetch_words() : 0;
    return always +
           std::max(planes + strip + product - product / shape.block.strips,
                    (shape.source.channels_last ? late + product : greater(late, product)) + rows);
  }
  const int half = pass.result ? fragments(alone ? result_rows : 16, shape.period_across) : 0;
  const int first =
      greater(halves, late) + (held.across ? 0 : fragments(own, shape.source.extent.columns));
  const int second = halves + product + (held.down ? 0 : fragments(16, shape.source.extent.rows));
  const int third = product + (alone ? half : late);
  const int fourth = half + late + (alone && pass.result && !held.back ? back : 0);
  return always + std::max({first, second, third, fourth});
}

int allowed_registers(const PlaneShape& shape) {
  // Each of a multiprocessor's four schedulers has 512 for each lane.
  const int warps = shape.threads() / 32 * shape.block.blocks_per_multiprocessor;
  return lesser(512 / divide_up(warps, 4) / 8 * 8, 255);
}

PlaneCost::PlaneCost(const PlaneTask& task, const PlaneShape& shape) : task_(task), shape_(shape) {}

double PlaneCost::Cycles::shared_by(double teams) const {
  return std::sqrt(teams * busy * teams * busy + alone * alone);
}

PlaneCost::Cycles PlaneCost::step_cycles() const {
  const PlaneShape& shape = shape_;
  const HeldTables& held = shape.block.held;
  const int warps = shape.team_warps();
  const Work work(shape);

  const auto rows_of = [&](int rows, int columns) { return shape.words(rows, columns) / 32.0; };
  const double readings = shape.block.wide ? shape.block.strips / 4.0 : warps;
  double tables = 0;
  double shared = 0;
  const auto analyse = [&](const PlaneExtent& plane) {
    if (!held.across) tables += rows_of(shape.period_across, plane.columns);
    if (!held.down) tables += readings * rows_of(shape.period_down, plane.rows);
    if (warps > 1) shared += (1 + warps) * rows_of(plane.rows, plane.columns);
  };
  analyse(shape.source.extent);
  if (shape.pass.grad_taps) analyse(shape.input.extent);
  if (shape.pass.result) {
    const int rows = round_up(shape.result.extent.rows, 16);
    if (!held.filter) shared += shape.depth_taps * shape.period_down * shape.period_across / 32.0;
    if (!held.up) tables += warps * rows_of(rows, shape.period_down);
    if (!held.back) {
      tables += (shape.block.wide ? rows / 64.0 : lesser(warps, rows / 16)) *
                rows_of(shape.result.extent.columns, shape.period_across);
    }
    if (warps > 1) shared += 2 * rows_of(rows, shape.period_across);
  }

  const auto samples = [](const PlaneSide& side) {
    return 1.0 * side.extent.rows * side.extent.columns;
  };
  shared += tables + over_sides(shape, [&](const PlaneSide& side) {
              return side.channels_last ? samples(side) * side.block_words() / 32 : 0;
            });
  const double requests = over_sides(shape, [&](const PlaneSide& side) {
    return samples(side) / (side.channels_last ? shape.block.channels : 4 * side.extent.vector);
  });
  const double sectors = over_sides(shape, [&](const PlaneSide& side) {
    const int bytes = scalar_bytes(side.data);
    if (side.channels_last)
      return samples(side) * std::max(bytes / 32.0, 1.0 / shape.block.channels);
    // A window's rows start and end inside sectors.
    const double row = side.extent.columns * bytes * side.across.window.pitch / 32.0;
    return side.extent.rows * (row + (side.across.whole() ? 0 : kRowEndSectors));
  });
  // L2 takes a part of a sector far more slowly than a whole one.
  const int pixel_bytes = shape.block.channels * scalar_bytes(shape.result.data);
  const bool parts =
      shape.pass.result && shape.result.channels_last &&
      (pixel_bytes < 32 || task_.problem.groups * task_.problem.dtype.bytes() % 32 != 0);
  const double part_stores = parts ? samples(shape.result) / shape.block.channels : 0;

  const PlaneSide& source = shape.source;
  const double instructions =
      work.instructions + shared / 4 +
      warps *
          (kStepInstructions +
           (shape.is_volume() ? kVolumeInstructions : cut_axes(shape) * kCutInstructions) +
           (source.channels_last ? kPixelInstructions : 0) + (warps > 1 ? kTeamInstructions : 0));
  const int barriers = (warps > 1 ? 2 : 0) + (source.channels_last ? 2 : 0);
  const double spills =
      std::max(0.0, (warps > 1           ? kTeamMargin
                     : shape.is_volume() ? kVolumeMargin
                                         : kRegisterMargin) *
                            needed_registers(shape) +
                        (source.channels_last ? kPixelRegisters : 0) - allowed_registers(shape));
  const double in_place = shape.block.tables_in_place ? tables * kBusyTableRow : 0;
  const double mma = work.mma * (shape.block.wide ? kWideProducts : 1);
  const double waits = shape.block.wide ? shape.block.strips + shape.result.extent.rows / 16.0 : 0;
  return {kBusyProduct * mma + kBusyInstruction * instructions + kBusySharedRow * shared +
              kBusyRequest * requests + kBusySector * sectors + kBusyPartStore * part_stores +
              kBusySpill * spills * warps + in_place,
          (kAloneProduct * mma + kAloneWait * waits + kAloneInstruction * instructions +
           kAloneSharedRow * shared + kAloneRequest * requests + 8 * in_place) /
                  warps +
              kAloneBarrier * barriers + kAloneSpill * spills + kAloneStep};
}

PlaneCost::Cycles PlaneCost::filter_cycles() const {
  if (!shape_.pass.result) return {};
  const PlaneExtent& taps = shape_.taps.extent;
  const int strips = shape_.depth_taps * shape_.period_across / 16;
  const double mma =
      3 * (products(16, taps.rows, taps.columns) + products(16, shape_.period_down, taps.rows));
  const double instructions = taps.rows * taps.columns / 4.0 + 3 * shape_.period_down;
  const int turns = divide_up(strips, shape_.block.streams * shape_.team_warps());
  return {strips * (kBusyProduct * mma + kBusyInstruction * instructions) / shape_.block.streams,
          turns * (kAloneProduct * mma + kAloneInstruction * instructions + kAloneStrip)};
}

PlaneCost::Cycles PlaneCost::gradient_cycles() const {
  if (!shape_.pass.grad_taps) return {};
  const int rows = round_up(shape_.taps.extent.rows, 16);
  const double mma = 3 * shape_.depth_taps *
                     (products(rows, shape_.period_across, shape_.period_down) +
                      products(rows, shape_.taps.extent.columns, shape_.period_across));
  const double gather = 4 * kAloneBarrier * shape_.depth_taps * (shape_.block.streams - 1);
  return {2 * kBusyProduct * mma / shape_.block.streams,
          2 * kAloneProduct * mma / shape_.team_warps() + gather + kAloneGradient};
}

double PlaneCost::seconds(int64_t tiles, int slices) const {
  const Arrangement& block = shape_.block;
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double steps = real(divide_up(tiles, int64_t{slices} * block.streams)) * shape_.steps;
  const auto wave = [&](int64_t blocks) {
    const double teams = real(blocks * shape_.teams());
    return kAloneBlock + filter_.shared_by(teams) + steps * step_.shared_by(teams) +
           gradient_.shared_by(teams);
  };
  // Of the multiprocessor with the most.
  const int multiprocessors = task_.device.multiprocessors;
  const int64_t blocks =
      divide_up(divide_up(task_.problem.groups, block.channels) * slices, multiprocessors);
  const int resident = block.blocks_per_multiprocessor;
  const double compute = real(blocks / resident) * wave(resident) +
                         (blocks % resident > 0 ? wave(blocks % resident) : 0);
  const double memory = tensor_bytes(task_) / multiprocessors / kBytesPerCycle;
  const bool sums = slices > 1 && (shape_.pass.grad_taps || shape_.pass.grad_bias);
  return std::sqrt(compute * compute + memory * memory) / kCyclesPerSecond + kLaunchSeconds +
         (sums ? kSumSeconds : 0);
}

double PlaneCost::least_seconds(const PlaneTask& task, const PlaneShape& shape, int64_t tiles) {
  const Work work(shape);
  const double steps =
      static_cast<double>(tiles) * static_cast<double>(task.problem.groups) * shape.steps;
  return steps * (kBusyProduct * kWideProducts * work.mma + kBusyInstruction * work.instructions) /
             task.device.multiprocessors / kCyclesPerSecond +
         kLaunchSeconds;
}

}  // namespace halfwave
