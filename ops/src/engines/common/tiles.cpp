#include "ops/src/engines/common/tiles.h"

#include <algorithm>

#include "kernels/core/arithmetic.h"
#include "ops/src/engines/common/placement.h"

namespace halfwave {

Tiles::Tiles(const Job& job, const Tiling& tiling)
    : whole_(job.problem), tiling_(tiling), job_{job, tiling.fft_sizes} {
  job_.problem = tile_problem(whole_, tiling_);
}

bool Tiles::pads(int axis) const {
  return !tiling_.axes[axis].whole && whole_.all_axes[axis].repeats_samples();
}

at::Tensor Tiles::padded(at::Tensor input) const {
  for (int i = 0; i < whole_.rank; ++i) {
    if (pads(i)) input = pad(input, 2 + i, whole_.axes()[i]);
  }
  return input;
}

at::Tensor Tiles::folded(at::Tensor gradient) const {
  for (int i = 0; i < whole_.rank; ++i) {
    if (pads(i)) gradient = fold(gradient, 2 + i, whole_.axes()[i]);
  }
  return gradient;
}

int64_t Tiles::length(int axis, Role role) const {
  const Axis& whole = whole_.axes()[axis];
  return role == Role::kInput && pads(axis) ? whole.padded() : whole.length(role);
}

Tiles::Overlap Tiles::overlap(int axis, Role role, int tile) const {
  const Window& window = tiling_.axes[axis].window(role);
  const int64_t start =
      window.start(tile) + (role == Role::kInput && pads(axis) ? whole_.axes()[axis].before : 0);
  const auto samples_before = [&](int64_t position) {
    return std::min<int64_t>(divide_up(std::max<int64_t>(position - start, 0), window.pitch),
                             window.count);
  };
  const int64_t first = samples_before(0);
  return {first, start + first * window.pitch, samples_before(length(axis, role)) - first};
}

int64_t Tiles::live_samples(int axis, Role role, int tile) const {
  if (role == Role::kTaps || tiling_.axes[axis].whole) {
    return whole_.axes()[axis].placement(role).count;
  }
  return overlap(axis, role, tile).count;
}

template <class Visit>
void Tiles::for_each_overlap(const at::Tensor& windows, const at::Tensor& planes, Role role,
                             Range range, Visit visit) const {
  for (int64_t n = 0; n < range.count; ++n) {
    at::Tensor window = windows.narrow(0, n * planes.size(0), planes.size(0));
    at::Tensor part = planes;
    int64_t tile = range.first + n;
    for (int i = whole_.rank - 1; i >= 0; --i) {
      const AxisTiles& axis = tiling_.axes[i];
      const auto [in_window, in_tensor, count] =
          overlap(i, role, static_cast<int>(tile % axis.count));
      const int64_t pitch = axis.window(role).pitch;
      window = window.narrow(2 + i, in_window, count);
      part = part.slice(2 + i, in_tensor, in_tensor + count * pitch, pitch);
      tile /= axis.count;
    }
    visit(window, part);
  }
}

at::Tensor Tiles::cut(const at::Tensor& planes, Role role, Range range) const {
  at::Tensor windows = planes.new_zeros(
      sizes_of(job_.problem, role, {range.count * planes.size(0), planes.size(1)}));
  for_each_overlap(windows, planes, role, range,
                   [](const at::Tensor& window, const at::Tensor& part) { window.copy_(part); });
  return windows;
}

void Tiles::paste(const at::Tensor& windows, Role role, Range range,
                  const at::Tensor& planes) const {
  for_each_overlap(windows, planes, role, range,
                   [](const at::Tensor& window, const at::Tensor& part) { part.copy_(window); });
}

}  // namespace halfwave
