#include "kernels/plane/cost.h"

#include <algorithm>

namespace halfwave {
namespace {

template <class Visit>
void for_each_transformed(const PlaneShape& shape, Visit visit) {
  visit(shape.source);
  if (shape.pass.grad_taps) visit(shape.input);
}

template <class Visit>
void for_each_moved(const PlaneShape& shape, Visit visit) {
  for_each_transformed(shape, visit);
  if (shape.pass.result) visit(shape.result);
}

double samples(const PlaneSide& side) { return 1.0 * side.extent.rows * side.extent.columns; }

}  // namespace

int cut_axes(const PlaneShape& shape) {
  const PlaneSide& side = shape.source;
  return int{!side.deep.whole()} + int{!side.down.whole()} + int{!side.across.whole()};
}

StepArithmetic::StepArithmetic(const PlaneShape& shape) {
  const int across = shape.fft_columns;
  const double numbers = shape.fft_rows * across / 128.0;  // Of a spectrum, in each lane.
  const int rounding = shape.operand == Scalar::kSplit ? 6 : 1;
  for_each_moved(shape, [&](const PlaneSide& side) {
    const double for_each_block = side.across.mode == PaddingMode::kZeros ? 5 : 12;
    others += samples(side) / 64 * (side.channels_last ? 4 : for_each_block / side.extent.vector);
  });
  for_each_transformed(shape, [&](const PlaneSide& side) {
    const PlaneExtent& plane = side.extent;
    products += mma_count(across, plane.rows, plane.columns) +
                mma_count(across, shape.fft_rows, plane.rows);
    others +=
        (6 + rounding) * samples(side) / 64 + rounding * plane.rows * across / 64.0 + 4 * numbers;
  });
  if (shape.pass.grad_taps) others += 12 * shape.depth_taps * numbers;
  if (shape.pass.result) {
    const int rows = round_up(shape.result.extent.rows, 16);
    products += mma_count(rows, across, shape.fft_rows) +
                mma_count(rows, shape.result.extent.columns, across);
    others += (8 * shape.depth_taps + 4 + 2 * rounding) * numbers +
              rounding * rows * across / 64.0 + 3 * samples(shape.result) / 64;
  }
  if (shape.operand == Scalar::kSplit) products *= 3;
}

StepTraffic::StepTraffic(const PlaneShape& shape, int64_t channels) {
  const TablesInRegisters& in_registers = shape.block.in_registers;
  const int warps = shape.group_warps();
  const auto rows_of = [&](int rows, int columns) { return shape.words(rows, columns) / 32.0; };
  for_each_transformed(shape, [&](const PlaneSide& side) {
    const PlaneExtent& plane = side.extent;
    if (!in_registers.across) table_rows += rows_of(shape.fft_columns, plane.columns);
    if (!in_registers.down) table_rows += warps * rows_of(shape.fft_rows, plane.rows);
    if (warps > 1) shared_rows += (1 + warps) * rows_of(plane.rows, plane.columns);
  });
  if (shape.pass.result) {
    const int rows = round_up(shape.result.extent.rows, 16);
    const int finishers = lesser(warps, rows / 16);
    if (!in_registers.filter)
      shared_rows += shape.depth_taps * shape.fft_rows * shape.fft_columns / 32.0;
    if (!in_registers.up) table_rows += warps * rows_of(rows, shape.fft_rows);
    if (!in_registers.back)
      table_rows += finishers * rows_of(shape.result.extent.columns, shape.fft_columns);
    if (warps > 1) shared_rows += 2 * rows_of(rows, shape.fft_columns);
  }
  shared_rows += table_rows;

  for_each_moved(shape, [&](const PlaneSide& side) {
    const int bytes = scalar_bytes(side.data);
    if (!side.channels_last) {
      // A window's rows start and end inside sectors, each on a line of its own.
      constexpr int kRowEnds = 3;
      const double row = side.extent.columns * bytes * side.across.window.pitch / 32.0;
      requests += samples(side) / (4 * side.extent.vector);
      sectors += side.extent.rows * (row + (side.across.whole() ? 0 : kRowEnds));
      return;
    }
    const double pixels = samples(side) / shape.block.channels;
    shared_rows += samples(side) * side.block_words() / 32;
    requests += pixels;
    sectors += pixels * std::max(shape.block.channels * bytes / 32.0, 1.0);
    const bool whole_sectors = shape.block.channels * bytes >= 32 && channels * bytes % 32 == 0;
    if (&side == &shape.result && !whole_sectors) part_stores = pixels;
  });
}

int needed_registers(const PlaneShape& shape) {
  constexpr int kAddressesAndSums = 40;
  constexpr int kForEachCut = 4;
  const PlanePass& pass = shape.pass;
  const TablesInRegisters& in_registers = shape.block.in_registers;
  const bool alone = shape.group_warps() == 1;
  const auto fragments = [&](int rows, int columns) { return shape.words(rows, columns) / 32; };
  const int own = 16 * shape.block.warp_tiles;
  const int spectrum = own * shape.fft_rows / 32;
  const int result_rows = round_up(shape.result.extent.rows, 16);
  const int back = fragments(shape.result.extent.columns, shape.fft_columns);

  // What lives through the whole loop.
  int always = kAddressesAndSums + kForEachCut * cut_axes(shape);
  int halves = 0;
  const auto fft = [&](const PlaneExtent& plane, bool own_tables) {
    halves += fragments(own, plane.rows);
    if (own_tables && in_registers.across) always += fragments(own, plane.columns);
    if (own_tables && in_registers.down) always += fragments(shape.fft_rows, plane.rows);
  };
  fft(shape.source.extent, true);
  if (pass.grad_taps) {
    fft(shape.input.extent, !shape.same_tables);
    always += (2 * shape.depth_taps - 1) * spectrum;
  }
  if (pass.result) {
    always += (shape.depth_taps - 1 + (in_registers.filter ? shape.depth_taps : 0)) * spectrum +
              (in_registers.up ? fragments(result_rows, shape.fft_rows) : 0) +
              (in_registers.back ? back : 0);
  }
  const int late = shape.fetches_late() ? shape.fetch_words() : 0;
  always += shape.fetch_words() - late;
  if (shape.source.channels_last) always += shape.channels_last_words(shape.channels_last_chunks());

  // And what each of the four stages adds.
  const int product = pass.result ? fragments(own, shape.fft_rows) : 0;
  const int half = pass.result ? fragments(alone ? result_rows : 16, shape.fft_columns) : 0;
  const int first = greater(halves, late) +
                    (in_registers.across ? 0 : fragments(own, shape.source.extent.columns));
  const int second =
      halves + product + (in_registers.down ? 0 : fragments(16, shape.source.extent.rows));
  const int third = product + (alone ? half : late);
  const int fourth = half + late + (alone && pass.result && !in_registers.back ? back : 0);
  return always + std::max({first, second, third, fourth});
}

int allowed_registers(const PlaneShape& shape) {
  // Each of a multiprocessor's four schedulers has 512 for each lane.
  const int warps = shape.threads() / 32 * shape.block.blocks_per_multiprocessor;
  return lesser(512 / divide_up(warps, 4) / 8 * 8, 255);
}

}  // namespace halfwave
