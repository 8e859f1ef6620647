#include "kernels/cpu/plan/plan.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "kernels/cpu/plan/pass.h"

namespace halfwave {
namespace {

// One tile. Padding that repeats samples is part of its window, as it is on a cut axis.
AxisTiles uncut(const Axis& axis) {
  if (!axis.repeats_samples()) return whole_axis(axis);
  AxisTiles tiles = whole_axis(
      {.size = axis.padded(), .taps = axis.taps, .stride = axis.stride, .dilation = axis.dilation});
  tiles.input.first = -static_cast<int>(axis.before);
  tiles.whole = false;
  return tiles;
}

// The fewest tiles that fit an FFT size, and of those the smallest.
std::optional<AxisTiles> cut_to_fit(const Axis& axis, int64_t fft_size, Cut cut) {
  const auto with = [&](int64_t outputs) {
    cut.outputs = static_cast<int>(outputs);
    return cut_axis(axis, cut);
  };
  // The least number of outputs, up to `high`, from which a rising condition holds.
  const auto least = [&](int64_t high, auto holds) {
    int64_t low = 1;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      holds(with(middle)) ? high = middle : low = middle + 1;
    }
    return low;
  };
  const int64_t most =
      least(fft_size / with(1).tile.stride + 2,
            [&](const AxisTiles& tiles) { return tiles.tile.shortest_fft_size() > fft_size; }) -
      1;
  if (most == 0) return std::nullopt;
  const int fewest = with(most).count;
  return with(least(most, [&](const AxisTiles& tiles) { return tiles.count <= fewest; }));
}

}  // namespace

std::vector<CpuAxis> cpu_axes(const Axis& axis, bool backward, FftSizeForm form, int lanes) {
  constexpr double kOtherCycles = 25;  // Of a point, beside those of this axis's transform.
  const AxisTiles whole = uncut(axis);
  const int64_t enough = whole.tile.shortest_fft_size();
  // Beyond this, an overlap is too small a part of a tile to matter.
  const int64_t longest_cut = std::max<int64_t>(32 * (axis.span() + axis.stride), 4096);
  std::vector<CpuAxis> choices;
  double least_work = std::numeric_limits<double>::infinity();
  for (const int64_t length : cpu_lengths()) {
    const int64_t fft_size = length * form.points;
    if (length % form.multiple != 0 || fft_size < axis.taps) continue;
    if (fft_size > kMostCpuPoints || (fft_size > 2 * enough && !choices.empty())) break;
    if (fft_size > longest_cut && !choices.empty()) break;

    std::optional<AxisTiles> best;
    if (fft_size >= enough) best = whole;
    for (const bool interleaved : {false, true}) {
      if (fft_size >= enough || (interleaved && axis.dilation == 1)) break;
      const auto tiles =
          cut_to_fit(axis, fft_size, {.backward = backward, .interleaved = interleaved});
      if (tiles && (!best || tiles->count < best->count)) best = tiles;
    }
    if (!best) continue;
    const double work = static_cast<double>(best->count * fft_size) *
                        (cpu_radices(length, lanes).cycles + kOtherCycles);
    if (work >= least_work) continue;
    least_work = work;
    choices.push_back({*best, fft_size});
  }
  return choices;
}

}  // namespace halfwave
