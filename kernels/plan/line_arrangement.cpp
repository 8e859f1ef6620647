#include "kernels/plan/line_arrangement.h"

#include <algorithm>

namespace halfwave {
namespace {

constexpr int kRegistersPerMultiprocessor = 2048;  // For each lane.
constexpr int kSharedBytesReserved = 1024;         // By the driver, for each block.

int register_budget(int warps) { return lesser(kRegistersPerMultiprocessor / warps / 8 * 8, 255); }

// Registers that a thread needs at the height of the loop, roughly.
int registers(const LineShape& shape) {
  constexpr int kAddressesAndSums = 44;
  const int points = shape.row_points() / 32;
  const auto line = [&](const LineFormat& format) {
    const int fetched = points * format.halves * scalar_bytes(format.data) * (1 + format.gates) / 4;
    const int row = shape.down == 16 ? 0 : points * format.halves * shape.parts() / 2;
    return fetched + row + shape.across / 2 * shape.parts();
  };
  int count = kAddressesAndSums + line(shape.source);
  if (shape.makes_result) count += points * shape.parts() + (shape.held.filter ? 2 * points : 0);
  if (shape.makes_grad_taps) count += line(shape.input) + 2 * points;
  // A complex matrix is held with its negated imaginary part.
  if (shape.held.twiddles) count += 2 * points;
  if (shape.held.down) count += 3 * shape.down * shape.down / 32 * shape.parts();
  if (shape.held.across) count += 3 * shape.across * shape.across / 64 * shape.parts();
  if (shape.held.team) count += shape.table_words(LineShape::kTeam) / 32;
  return count;
}

int blocks_that_fit(int shared_bytes, const Device& device) {
  if (shared_bytes > device.shared_bytes_per_block) return 0;
  return device.shared_bytes_per_multiprocessor / (shared_bytes + kSharedBytesReserved);
}

}  // namespace

std::optional<LineShape> arrange(LineShape shape, const Device& device) {
  for (const int warps : {16, 12, 8, 4}) {
    if (warps % shape.team_warps != 0) continue;
    shape.held = {};
    if (registers(shape) > register_budget(warps) && warps > greater(shape.team_warps, 8)) continue;
    LineHeld& held = shape.held;
    for (bool* table : {&held.filter, &held.twiddles, &held.across, &held.down, &held.team}) {
      *table = true;
      *table = registers(shape) <= register_budget(warps);
    }
    shape.teams = warps / shape.team_warps;
    shape.blocks_per_multiprocessor = 1;
    if (blocks_that_fit(shape.shared_bytes(), device) > 0) return shape;
  }
  return {};
}

LinePassShape arrange(LinePassShape shape, const Device& device) {
  constexpr int kAddressesAndSums = 48;
  const LineFormat read = shape.kind == LinePassShape::kSynthesise ? shape.rows() : shape.line;
  const int rows = shape.kind == LinePassShape::kMeasure ? 16 : read.halves * shape.radix;
  const int bytes = greater(scalar_bytes(read.data) * (1 + read.gates), scalar_bytes(shape.operand));
  const int needed = kAddressesAndSums + rows * bytes * 3 / 8;
  shape.warps = 8;
  shape.blocks_per_multiprocessor =
      std::clamp(kRegistersPerMultiprocessor / shape.warps / needed, 1,
                 blocks_that_fit(shape.shared_bytes(), device));
  return shape;
}

bool rows_fit(const LineRadices& radices, Scalar operand, const Device& device) {
  LineShape shape;
  shape.operand = operand;
  shape.source.data = shape.input.data = Scalar::kFp32;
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
