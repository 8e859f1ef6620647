#include "kernels/plan/line_arrangement.h"

#include <algorithm>

namespace halfwave {
namespace {

constexpr int kRegistersPerMultiprocessor = 2048;  // For each lane.
constexpr int kSharedBytesReserved = 1024;         // By the driver, for each block.

// The registers that a thread's samples take between their load and their first stage.
int fetched_words(const LineShape& shape) {
  const auto of = [&](const LineFormat& format) {
    const int bytes = format.aligned ? scalar_bytes(format.data) : 4;
    return shape.row_points() / 32 * format.halves * bytes * (1 + format.gates) / 4;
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
    const bool more_warps = !shape.makes_grad_taps || fetched <= 16;
    const bool lean = shape.makes_grad_taps && more_warps;
    held = {.filter = !lean, .twiddles = !lean, .down = lean};
    shape.fetches_late = lean || fetched > 32;
    return more_warps ? 12 : 8;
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

}  // namespace

std::optional<LineShape> arrange(LineShape shape, const Device& device) {
  // Two gradients at once would spill more than a second transform of the source costs.
  if (shape.makes_result && shape.makes_grad_taps && shape.team_warps > 1 && shape.across > 16)
    return {};
  for (shape.teams = plan_registers(shape) / shape.team_warps; shape.teams > 0; --shape.teams) {
    if (blocks_that_fit(shape.shared_bytes(), device) > 0) return shape;
  }
  return {};
}

LinePassShape arrange(LinePassShape shape, const Device& device) {
  constexpr int kAddressesAndSums = 48;
  const LineFormat read = shape.kind == LinePassShape::kSynthesise ? shape.rows() : shape.line;
  const int rows = shape.kind == LinePassShape::kMeasure ? 8 : read.halves * shape.radix;
  const int fetched = rows * (read.aligned ? scalar_bytes(read.data) : 4) * (1 + read.gates) / 4;
  const int operands = rows * scalar_bytes(shape.operand) / 4;
  shape.fetches_late = fetched + operands > 160;
  const int needed = kAddressesAndSums + operands / 2 +
                     (shape.fetches_late ? greater(fetched, operands) : fetched + operands);
  shape.warps = 8;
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

bool pass_fits(int radix, Scalar operand, const Device& device) {
  constexpr int kMostColumnWords = 128;  // A warp has all of its columns in registers.
  LinePassShape shape;
  shape.kind = LinePassShape::kSynthesise;
  shape.operand = operand;
  shape.radix = radix;
  return radix * scalar_bytes(operand) / 2 <= kMostColumnWords &&
         blocks_that_fit(shape.shared_bytes(), device) > 0;
}

}  // namespace halfwave
