#include "kernels/core/tiling.h"

#include <algorithm>
#include <numeric>

#include "kernels/core/arithmetic.h"

namespace halfwave {
namespace {

int64_t divide_down(int64_t value, int64_t divisor) {
  return value >= 0 ? value / divisor : -divide_up(-value, divisor);
}

}  // namespace

AxisTiles whole_axis(const Axis& axis) {
  return {.tile = axis,
          .input = {.count = static_cast<int>(axis.size)},
          .output = {.count = static_cast<int>(axis.outputs())}};
}

// In one phase, with inputs n and outputs m counted in pitches, tap j joins m to
// n = m * tile.stride + j * tile.dilation. Input 0 of phase 0 is the first of the padding.
AxisTiles cut_axis(const Axis& axis, Cut cut) {
  const int64_t pitch = cut.interleaved ? axis.dilation : 1;
  const int64_t phases = pitch / std::gcd(pitch, axis.stride);
  const int64_t alignment = pitch == 1 ? cut.alignment : 1;
  Axis tile{
      .taps = axis.taps, .stride = axis.stride * phases / pitch, .dilation = axis.dilation / pitch};
  const int64_t reach = tile.span() - 1;
  const int64_t advance = cut.outputs * tile.stride;

  int64_t first_input = 0;
  int64_t first_output = 0;
  int64_t outputs = cut.outputs;
  int64_t steps = divide_up(divide_up(axis.outputs(), phases), cut.outputs);
  if (cut.backward) {
    const bool padded = axis.repeats_samples();
    first_input = divide_down((padded ? 0 : axis.before) - (phases - 1) * axis.stride, pitch);
    // The windows also cover the outputs that see only padding, for the bias's gradient.
    if (first_input > reach) first_input -= round_up(first_input - reach, 8);
    const int64_t end = divide_up(padded ? axis.padded() : axis.before + axis.size, pitch);
    steps = std::max(steps, divide_up(end - first_input, advance));

    tile.size = advance;
    first_output = -round_up((reach - first_input) / tile.stride, alignment);
    const int64_t last_output = divide_down(first_input + advance - 1, tile.stride);
    outputs = round_up(std::max(last_output + 1, outputs) - first_output, alignment);
  } else {
    first_input = axis.before - round_up(axis.before, alignment);
    tile.size = round_up(advance - tile.stride + reach + 1 - first_input, alignment);
  }
  tile.before = first_input - first_output * tile.stride;
  tile.after = (outputs - 1) * tile.stride + tile.span() - tile.before - tile.size;

  const auto window = [&](auto... fields) { return Window{static_cast<int>(fields)...}; };
  return {.tile = tile,
          .input = window(first_input * pitch - axis.before, advance * pitch, tile.size, pitch,
                          phases, axis.stride),
          .output = window(first_output * phases, cut.outputs * phases, outputs, phases, phases, 1),
          .count = static_cast<int>(steps * phases),
          .whole = false,
          .cut = cut};
}

bool folds_gradient(const Problem& problem, const Tiling& tiling) {
  for (int i = 0; i < problem.rank; ++i) {
    if (!tiling.axes[i].whole && problem.axes()[i].repeats_samples()) return true;
  }
  return false;
}

Problem tile_problem(const Problem& problem, const Tiling& tiling) {
  Problem tiles = problem;
  tiles.batch *= tiling.count();
  for (int i = 0; i < problem.rank; ++i) tiles.all_axes[i] = tiling.axes[i].tile;
  return tiles;
}

bool Tilings::uncut() const {
  return std::ranges::all_of(by_role, [&](const Tiling& tiling) {
    return std::ranges::all_of(tiling.axes, &AxisTiles::whole) &&
           tiling.fft_sizes == by_role[0].fft_sizes;
  });
}

Tilings whole_tilings(const Problem& problem, const AxisPlans& sizes) {
  Tiling tiling{.fft_sizes = sizes};
  for (int i = 0; i < problem.rank; ++i) tiling.axes[i] = whole_axis(problem.axes()[i]);
  return {{tiling, tiling, tiling}};
}

}  // namespace halfwave
