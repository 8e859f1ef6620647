#include "kernels/line/arrangement.h"

#include <algorithm>
#include <bit>

namespace halfwave {
namespace {

constexpr int kRegistersPerMultiprocessor = 2048;  // For each lane.
constexpr int kSharedBytesReserved = 1024;         // By the driver, for each block.

// Of registers, for each sample.
int fetched_bytes(const LineFormat& format) {
  return (format.aligned || format.paired ? scalar_bytes(format.data) : 4) * (1 + format.gates);
}

// The registers that a thread's samples take between their load and their first stage.
int fetched_words(const LineShape& shape) {
  const auto of = [&](const LineFormat& format) {
    return shape.row_points() / 32 * format.halves * fetched_bytes(format) / 4;
  };
  return of(shape.source) + (shape.makes_grad_taps ? of(shape.input) : 0);
}

// Sets what a warp holds, and returns how many warps suit a multiprocessor. These choices were
// timed on Hopper. Spilling a register that a load has yet to fill costs the most.
int plan_registers(LineShape& shape) {
  const bool alone = shape.team_warps == 1;
  const bool both = shape.makes_result && shape.makes_grad_taps;
  const bool split = shape.operand == Scalar::kSplit;
  const int fetched = fetched_words(shape);
  LineHeld& held = shape.held;
  if (shape.row_points() == 256 && !split) {
    const bool spare = alone ? fetched <= 16 : fetched <= 8 && !shape.makes_grad_taps;
    held = {.filter = true, .twiddles = true, .down = spare};
    held.across = spare || (shape.team_warps == 8 && fetched <= 8);
    shape.fetches_late = fetched > 16;
    shape.prefetches = alone && shape.source.spectra;
    return alone && (both || fetched > 8) ? 12 : 16;
  }
  if (shape.row_points() <= 512 && !alone) {
    held.twiddles = shape.source.spectra && !shape.makes_grad_taps && !split;
    shape.fetches_late = fetched > 16;
    shape.rereads_tables = true;
    return 16;
  }
  if (shape.row_points() <= 512 && !split) {
    const bool spare = fetched <= (shape.makes_grad_taps ? 16 : 8);
    held = {.filter = true, .twiddles = true, .down = spare, .across = spare};
    shape.fetches_late = fetched > 32;
    return shape.makes_grad_taps ? 8 : 12;
  }
  shape.fetches_late = shape.makes_grad_taps || fetched > 16;
  shape.rereads_tables = split || fetched > (shape.makes_grad_taps ? 32 : 16);
  held.across = !shape.rereads_tables;
  return shape.makes_grad_taps || split ? 8 : 12;
}

int blocks_that_fit(int shared_bytes, const Device& device) {
  if (shared_bytes > device.shared_bytes_per_block) return 0;
  return device.shared_bytes_per_multiprocessor / (shared_bytes + kSharedBytesReserved);
}

// A cluster makes up for what one block's teams lack of so many channels.
int dock_blocks(int channels, int teams, const Device& device) {
  return device.architecture >= 90 ? greater(channels / teams, 1) : 1;
}

// Gives it the largest dock that fits, if any does.
template <class Shape>
bool fit_dock(Shape& shape, int blocks, const Device& device) {
  for (const int words : {16, 8, 4}) {
    shape.dock = {words, blocks};
    if (blocks_that_fit(shape.shared_bytes(), device) >= shape.blocks_per_multiprocessor)
      return true;
  }
  shape.dock = {};
  return false;
}

void undock(LineFormat& format) { format.docked = format.paired = false; }

std::optional<LineShape> with_dock(LineShape shape, const Device& device) {
  constexpr int kChannels = 8;  // As many as the largest cluster has blocks.
  int warps = plan_registers(shape);
  // Sixteen channels fill a sector, which is worth more than held tables.
  if (shape.team_warps == 1 && warps == 12 && !shape.makes_grad_taps && shape.row_points() <= 512) {
    warps = 16;
    shape.held = {};
    shape.rereads_tables = true;
  }
  const int most = static_cast<int>(std::bit_floor<unsigned>(warps / shape.team_warps));
  // Two teams do better in blocks of their own: one works while the other waits for its cluster.
  const bool apart = shape.team_warps > 1 && dock_blocks(kChannels, 1, device) > 1;
  for (int teams = most; teams > 0; teams /= 2) {
    shape.teams = apart ? 1 : teams;
    shape.blocks_per_multiprocessor = apart ? teams : 1;
    const int blocks = dock_blocks(kChannels, shape.teams, device);
    if (shape.teams * blocks > 1 && fit_dock(shape, blocks, device)) return shape;
  }
  return {};
}

}  // namespace

std::optional<LineShape> arrange(LineShape shape, const Device& device) {
  // Two gradients at once would spill more than a second transform of the source costs.
  if (shape.makes_result && shape.makes_grad_taps && shape.team_warps > 1 && shape.across > 16)
    return {};
  if (shape.source.docked || (shape.makes_result && shape.result.docked) ||
      (shape.makes_grad_taps && shape.input.docked)) {
    if (const std::optional<LineShape> docked = with_dock(shape, device)) return docked;
    if (shape.makes_result && shape.makes_grad_taps) return {};
  }
  for (LineFormat* format : {&shape.source, &shape.result, &shape.input}) undock(*format);
  for (shape.teams = plan_registers(shape) / shape.team_warps; shape.teams > 0; --shape.teams) {
    if (blocks_that_fit(shape.shared_bytes(), device) > 0) return shape;
  }
  return {};
}

LinePassShape arrange(LinePassShape shape, const Device& device) {
  constexpr int kAddressesAndSums = 48;
  shape.warps = 8;
  if (shape.line.docked && !fit_dock(shape, dock_blocks(16, shape.warps, device), device))
    undock(shape.line);
  const LineFormat read = shape.analyses ? shape.line : shape.rows();
  const int rows = read.halves * shape.radix;
  const int fetched = rows * fetched_bytes(read) / 4;
  const int operands = rows * scalar_bytes(shape.operand) / 4;
  shape.fetches_late = fetched + operands > 160;
  const int needed = kAddressesAndSums + operands / 2 +
                     (shape.fetches_late ? greater(fetched, operands) : fetched + operands);
  shape.blocks_per_multiprocessor = std::clamp(kRegistersPerMultiprocessor / shape.warps / needed,
                                               1, blocks_that_fit(shape.shared_bytes(), device));
  return shape;
}

bool rows_fit(const LineRadices& radices, Scalar operand, const Device& device) {
  LineShape shape;
  shape.operand = operand;
  shape.source.data = shape.input.data = Scalar::kFp32;  // Holding least takes the most memory.
  shape.team_warps = radices.team_warps;
  shape.down = radices.down;
  shape.across = radices.across;
  if (!arrange(shape, device)) return false;
  shape.makes_result = false;
  shape.makes_grad_taps = true;
  return arrange(shape, device).has_value();
}

bool pass_fits(const LinePlan& plan, const Device& device) {
  constexpr int kMostColumnWords = 128;  // A warp has all of its columns in registers.
  LinePassShape shape;
  shape.operand = plan.operand;
  shape.radix = std::ranges::max(plan.radices.passes);
  shape.splits_table = plan.splits_table(0);
  return shape.radix * scalar_bytes(plan.operand) / 2 <= kMostColumnWords &&
         blocks_that_fit(shape.shared_bytes(), device) > 0;
}

}  // namespace halfwave
