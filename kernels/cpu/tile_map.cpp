#include "kernels/cpu/tile_map.h"

#include <algorithm>
#include <cmath>

namespace halfwave::cpu {
namespace {

// Nothing is placed before position 0, so no sample wraps around.
AxisMap map_axis(const Axis& whole, const AxisTiles& tiles, Role role) {
  const Axis& tile = tiles.tile;
  AxisMap map;
  map.size = whole.length(role);
  if (role == Role::kTaps) {
    map.window.count = static_cast<int>(tile.taps);
    map.placement = {std::max<int64_t>(-tile.before, 0), tile.dilation, tile.taps};
    return map;
  }
  map.window = tiles.window(role);
  map.tiles = tiles.count;
  map.placement = tile.placement(role);
  if (role == Role::kOutput) return map;
  map.placement.first = std::max<int64_t>(tile.before, 0);
  if (whole.repeats_samples()) {
    map.before = whole.before;
    map.after = whole.after;
    map.mode = whole.mode;
  }
  return map;
}

void map_offsets(AxisMap& axis, int64_t fft_size, int64_t pitch) {
  axis.offsets.assign(fft_size, kNowhere);
  for (int64_t i = 0; i < axis.placement.count; ++i) {
    axis.offsets[axis.placement.first + i * axis.placement.step] = i * pitch;
  }
}

// The first half of a padded row is its real parts, and the second half its imaginary parts.
void map_slots(WindowMap& map, const CpuTile& tile) {
  const Placement& columns = map.axes[2].placement;
  const int64_t half = tile.lengths[2];
  std::vector<int32_t> row;
  for (int64_t position = 0, next = columns.first; position < 2 * half; ++position) {
    const bool placed = position == next && std::ssize(row) < columns.count;
    const int64_t slot = position < half ? 2 * position : 2 * (position - half) + 1;
    (placed ? row : map.zero_slots).push_back(static_cast<int32_t>(slot));
    if (placed) next += columns.step;
  }
  map.row_block_rows = std::min(tile.row_block / columns.count, map.axes[1].placement.count);
  map.slots.reserve(map.row_block_rows * columns.count);
  for (int64_t i = 0; i < map.row_block_rows; ++i) {
    for (const int32_t slot : row) map.slots.push_back(slot + 2 * i * tile.row_pitch);
  }
}

}  // namespace

TileMap::TileMap(const Problem& problem, const CpuPass& pass)
    : tile(problem, pass),
      along_lanes(pass.use == LaneUse::kSamples),
      normaliser(static_cast<float>(2 / static_cast<double>(point_count(pass.tiling.fft_sizes)))) {
  const int first = kMaxRank - problem.rank;
  for (int i = first; i < kMaxRank; ++i) {
    const Modulus modulus = i == 2 ? Modulus::kRightAngle : Modulus::kCyclic;
    tables[i] = fft_table(tile.lengths[i], modulus, pass.lanes, along_lanes);
  }
  for (const Role role : {Role::kInput, Role::kTaps, Role::kOutput}) {
    WindowMap& map = by_role[static_cast<size_t>(role)];
    for (int i = 0; i < problem.rank; ++i) {
      map.axes[first + i] = map_axis(problem.axes()[i], pass.tiling.axes[i], role);
    }
    if (problem.rank > 2) map_offsets(map.axes[0], tile.lengths[0], tile.plane_pitch);
    if (problem.rank > 1) map_offsets(map.axes[1], tile.lengths[1], tile.row_pitch);
    if (!along_lanes) map_slots(map, tile);
  }
  if (!pass.backward) return;
  padded_input = by_role[static_cast<size_t>(Role::kInput)];
  for (AxisMap& axis : padded_input.axes) {
    axis.window.first += static_cast<int>(axis.before);
    axis.size += axis.before + axis.after;
    axis.before = axis.after = 0;
  }
}

Bundle::Bundle(const TileMap& map, const Operand& operand, int64_t groups)
    : operand(operand),
      windows(map.windows(operand.role, operand.written)),
      groups_(groups),
      normaliser_(operand.written ? map.normaliser : 1) {
  scale.fill(normaliser_);
  rescale.fill(1);
}

void Bundle::add(int lane, int count, Planes first, Planes step, int64_t tile) {
  const NormTable norms{operand.norms.norms == nullptr ? nullptr : operand.norms.norms + tile,
                        operand.norms.channels, operand.norms.tiles};
  PerAxis start;
  for (int i = kMaxRank - 1; i >= 0; --i) {
    const AxisMap& axis = windows.axes[i];
    start[i] = axis.tiles == 1 ? axis.window.first
                               : axis.window.start(static_cast<int>(tile % axis.tiles));
    if (axis.tiles > 1) tile /= axis.tiles;
  }
  pitch = step.item * operand.item_stride + step.channel * operand.channel_stride;
  alike = lane == 0 ? count : 0;
  for (int i = 0; i < count; ++i) {
    const int64_t item = first.item + i * step.item;
    const int64_t channel = first.channel + i * step.channel;
    lanes[lane + i] = {operand.plane(item, channel), start, norms.of(item, channel)};
    if (operand.bias != nullptr) bias[lane + i] = operand.bias[channel];
    if (operand.exponents == nullptr) continue;
    const int64_t row = operand.role == Role::kTaps ? 0 : item * groups_;
    const int exponent = operand.exponents[row + first.group + i * step.group];
    const int later = exponent / 2;
    scale[lane + i] = std::ldexp(normaliser_, exponent - later);
    rescale[lane + i] = std::ldexp(1.0F, later);
  }
}

}  // namespace halfwave::cpu
