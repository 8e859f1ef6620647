#include "kernels/core/problem.h"

#include <algorithm>

namespace halfwave {

Placement Axis::placement(Role role) const {
  // The shift goes to the taps, so that input and output can share their tables.
  if (role == Role::kTaps) return {-before, dilation, taps};
  if (role == Role::kOutput) return {0, stride, outputs()};
  return repeats_samples() ? Placement{-before, 1, padded()} : Placement{0, 1, size};
}

int64_t Axis::source(int64_t position) const { return repeated_sample(mode, position, size); }

int64_t Axis::most_repeats() const {
  if (!repeats_samples()) return 1;
  if (mode == PaddingMode::kReplicate) {
    return 1 + (size == 1 ? before + after : std::max(before, after));
  }
  const bool ends_overlap = before + after > size - (mode == PaddingMode::kReflect ? 2 : 0);
  return ends_overlap ? 3 : 2;
}

int64_t Axis::shortest_fft_size() const {
  if (repeats_samples()) return padded();
  // The zeros after the input serve as the padding of both ends.
  return std::max({size + before, size + after, size, span(), placement(Role::kOutput).extent()});
}

int64_t Problem::plane_size(Role role) const {
  int64_t size = 1;
  for (const Axis& axis : axes()) size *= axis.length(role);
  return size;
}

}  // namespace halfwave
