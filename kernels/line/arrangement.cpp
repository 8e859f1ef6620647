#include "kernels/line/plan.h"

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
  const bool alone = shape.group_warps == 1;
  const bool both = shape.makes_result && shape.makes_grad_taps;
  const bool split = shape.operand == Scalar::kSplit;
  const int fetched = fetched_words(shape);
  LineInRegisters& in_registers = shape.in_registers;
  if (shape.row_points() == 256 && !split) {
    const bool spare = alone ? fetched <= 16 : fetched <= 8 && !shape.makes_grad_taps;
    in_registers = {.filter = true, .twiddles = true, .down = spare};
    in_registers.across = spare || (shape.group_warps == 8 && fetched <= 8);
    shape.fetches_late = fetched > 16;
    shape.prefetches = alone && shape.source.spectra;
    return alone && (both || fetched > 8) ? 12 : 16;
  }
  if (shape.row_points() <= 512 && !alone) {
    in_registers.twiddles = shape.source.spectra && !shape.makes_grad_taps && !split;
    shape.fetches_late = fetched > 16;
    shape.rereads_tables = true;
    return 16;
  }
  if (shape.row_points() <= 512 && !split) {
    const bool spare = fetched <= (shape.makes_grad_taps ? 16 : 8);
    in_registers = {.filter = true, .twiddles = true, .down = spare, .across = spare};
    shape.fetches_late = fetched > 32;
    return shape.makes_grad_taps ? 8 : 12;
  }
  shape.fetches_late = shape.makes_grad_taps || fetched > 16;
  shape.rereads_tables = split || fetched > (shape.makes_grad_taps ? 32 : 16);
  in_registers.across = !shape.rereads_tables;
  return shape.makes_grad_taps || split ? 8 : 12;
}

int blocks_that_fit(int shared_bytes, const Device& device) {
  if (shared_bytes > device.shared_bytes_per_block) return 0;
  return device.shared_bytes_per_multiprocessor / (shared_bytes + kSharedBytesReserved);
}

// A cluster makes up for what one block's warp groups lack of so many channels.
int transpose_blocks(int channels, int warp_groups, const Device& device) {
  return device.has_clusters() ? greater(channels / warp_groups, 1) : 1;
}

// Gives it the largest channel transpose that fits, if any does.
template <class Shape>
bool fit_transpose(Shape& shape, int blocks, const Device& device) {
  for (const int words : {16, 8, 4}) {
    shape.transpose = {words, blocks};
    if (blocks_that_fit(shape.shared_bytes(), device) >= shape.blocks_per_multiprocessor)
      return true;
  }
  shape.transpose = {};
  return false;
}

void drop_transpose(LineFormat& format) { format.channels_last = format.paired = false; }

std::optional<LineShape> with_transpose(LineShape shape, const Device& device) {
  constexpr int kChannels = 8;  // As many as the largest cluster has blocks.
  int warps = plan_registers(shape);
  // Sixteen channels fill a sector, which is worth more than tables in registers.
  if (shape.group_warps == 1 && warps == 12 && !shape.makes_grad_taps &&
      shape.row_points() <= 512) {
    warps = 16;
    shape.in_registers = {};
    shape.rereads_tables = true;
  }
  const int most = static_cast<int>(std::bit_floor<unsigned>(warps / shape.group_warps));
  // Two warp groups do better in blocks of their own: one works while the other waits for its
  // cluster.
  const bool apart = shape.group_warps > 1 && transpose_blocks(kChannels, 1, device) > 1;
  for (int warp_groups = most; warp_groups > 0; warp_groups /= 2) {
    shape.warp_groups = apart ? 1 : warp_groups;
    shape.blocks_per_multiprocessor = apart ? warp_groups : 1;
    const int blocks = transpose_blocks(kChannels, shape.warp_groups, device);
    if (shape.warp_groups * blocks > 1 && fit_transpose(shape, blocks, device)) return shape;
  }
  return {};
}

}  // namespace

std::optional<LineShape> arrange(LineShape shape, const Device& device) {
  // Two gradients at once would spill more than a second transform of the source costs.
  if (shape.makes_result && shape.makes_grad_taps && shape.group_warps > 1 && shape.across > 16)
    return {};
  if (shape.source.channels_last || (shape.makes_result && shape.result.channels_last) ||
      (shape.makes_grad_taps && shape.input.channels_last)) {
    if (const std::optional<LineShape> channels_last = with_transpose(shape, device))
      return channels_last;
    if (shape.makes_result && shape.makes_grad_taps) return {};
  }
  for (LineFormat* format : {&shape.source, &shape.result, &shape.input}) drop_transpose(*format);
  for (shape.warp_groups = plan_registers(shape) / shape.group_warps; shape.warp_groups > 0;
       --shape.warp_groups) {
    if (blocks_that_fit(shape.shared_bytes(), device) > 0) return shape;
  }
  return {};
}

LinePassShape arrange(LinePassShape shape, const Device& device) {
  constexpr int kAddressesAndSums = 48;
  shape.warps = 8;
  if (shape.line.channels_last &&
      !fit_transpose(shape, transpose_blocks(16, shape.warps, device), device))
    drop_transpose(shape.line);
  const LineFormat read = shape.is_forward ? shape.line : shape.rows();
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
  shape.group_warps = radices.group_warps;
  shape.down = radices.down;
  shape.across = radices.across;
  if (!arrange(shape, device)) return false;
  shape.makes_result = false;
  shape.makes_grad_taps = true;
  return arrange(shape, device).has_value();
}

bool pass_fits(const line::Plan& plan, const Device& device) {
  constexpr int kMostColumnWords = 128;  // A warp has all of its columns in registers.
  LinePassShape shape;
  shape.operand = plan.operand;
  shape.radix = std::ranges::max(plan.radices.passes);
  shape.splits_table = plan.splits_table(0);
  return shape.radix * scalar_bytes(plan.operand) / 2 <= kMostColumnWords &&
         blocks_that_fit(shape.shared_bytes(), device) > 0;
}

}  // namespace halfwave
