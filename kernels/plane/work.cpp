#include "kernels/plane/work.h"

#include <algorithm>

namespace halfwave {
namespace {

template <class Visit>
void for_each_analysed(const PlaneShape& shape, Visit visit) {
  visit(shape.source);
  if (shape.pass.grad_taps) visit(shape.input);
}

template <class Visit>
void for_each_moved(const PlaneShape& shape, Visit visit) {
  for_each_analysed(shape, visit);
  if (shape.pass.result) visit(shape.result);
}

double samples(const PlaneSide& side) { return 1.0 * side.extent.rows * side.extent.columns; }

}  // namespace

int cut_axes(const PlaneShape& shape) {
  const PlaneSide& side = shape.source;
  return int{!side.deep.whole()} + int{!side.down.whole()} + int{!side.across.whole()};
}

StepArithmetic::StepArithmetic(const PlaneShape& shape) {
  const int across = shape.period_across;
  const double numbers = shape.period_down * across / 128.0;  // Of a spectrum, in each lane.
  const int rounding = shape.operand == Scalar::kSplit ? 6 : 1;
  for_each_moved(shape, [&](const PlaneSide& side) {
    const double for_each_block = side.across.mode == PaddingMode::kZeros ? 5 : 12;
    others += samples(side) / 64 * (side.channels_last ? 4 : for_each_block / side.extent.vector);
  });
  for_each_analysed(shape, [&](const PlaneSide& side) {
    const PlaneExtent& plane = side.extent;
    products += mma_count(across, plane.rows, plane.columns) +
                mma_count(across, shape.period_down, plane.rows);
    others +=
        (6 + rounding) * samples(side) / 64 + rounding * plane.rows * across / 64.0 + 4 * numbers;
  });
  if (shape.pass.grad_taps) others += 12 * shape.depth_taps * numbers;
  if (shape.pass.result) {
    const int rows = round_up(shape.result.extent.rows, 16);
    products += mma_count(rows, across, shape.period_down) +
                mma_count(rows, shape.result.extent.columns, across);
    others += (8 * shape.depth_taps + 4 + 2 * rounding) * numbers +
              rounding * rows * across / 64.0 + 3 * samples(shape.result) / 64;
  }
  if (shape.operand == Scalar::kSplit) products *= 3;
}

StepTraffic::StepTraffic(const PlaneShape& shape, int64_t channels) {
  const HeldTables& held = shape.block.held;
  const int warps = shape.team_warps();
  const auto rows_of = [&](int rows, int columns) { return shape.words(rows, columns) / 32.0; };
  for_each_analysed(shape, [&](const PlaneSide& side) {
    const PlaneExtent& plane = side.extent;
    if (!held.across) table_rows += rows_of(shape.period_across, plane.columns);
    if (!held.down) table_rows += warps * rows_of(shape.period_down, plane.rows);
    if (warps > 1) shared_rows += (1 + warps) * rows_of(plane.rows, plane.columns);
  });
  if (shape.pass.result) {
    const int rows = round_up(shape.result.extent.rows, 16);
    const int finishers = lesser(warps, rows / 16);
    if (!held.filter)
      shared_rows += shape.depth_taps * shape.period_down * shape.period_across / 32.0;
    if (!held.up) table_rows += warps * rows_of(rows, shape.period_down);
    if (!held.back)
      table_rows += finishers * rows_of(shape.result.extent.columns, shape.period_across);
    if (warps > 1) shared_rows += 2 * rows_of(rows, shape.period_across);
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

}  // namespace halfwave
