// A tensor as the host hands it to a family: a pointer, sizes and strides.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "kernels/core/problem.h"

namespace halfwave {

using PerAxis = std::array<int64_t, kMaxRank>;

// [items, channels, depth, rows, columns], of which lines and images have the last few axes. For
// filters, an item is an output channel, and a channel is an input of its group. A bias has one
// item. Strides are in elements, and 0 on an axis of size 1.
struct TensorView {
  std::byte* data = nullptr;  // Null for a tensor that is not given, or not wanted.
  Scalar element = Scalar::kFp32;
  int64_t items = 0;
  int64_t channels = 0;
  PerAxis sizes{1, 1, 1};
  int64_t item_stride = 0;
  int64_t channel_stride = 0;
  PerAxis strides{};

  explicit operator bool() const { return data != nullptr; }
  [[nodiscard]] std::byte* plane(int64_t item, int64_t channel) const {
    return data + (item * item_stride + channel * channel_stride) * scalar_bytes(element);
  }
  [[nodiscard]] int64_t plane_size() const { return sizes[0] * sizes[1] * sizes[2]; }
  // Of a tensor that is dense in one layout or the other.
  [[nodiscard]] bool channels_last() const { return channel_stride == 1 && plane_size() > 1; }
  // In bytes, up to 16: of every row's start, or with `of_pixels` of every pixel's.
  [[nodiscard]] int alignment(bool of_pixels) const {
    const int64_t steps =
        item_stride | strides[0] | strides[1] | (of_pixels ? strides[2] : channel_stride);
    return 1 << std::countr_zero(reinterpret_cast<uintptr_t>(data) | steps * scalar_bytes(element) |
                                 16);
  }
  [[nodiscard]] TensorView some_items(int64_t first, int64_t count) const {
    TensorView part = *this;
    part.data = plane(first, 0);
    part.items = count;
    return part;
  }
  // Each plane from its last sample to its first.
  [[nodiscard]] TensorView reversed() const {
    TensorView mirror = *this;
    for (int axis = 0; axis < kMaxRank; ++axis) {
      mirror.data += (sizes[axis] - 1) * strides[axis] * scalar_bytes(element);
      mirror.strides[axis] = -strides[axis];
    }
    return mirror;
  }
};

}  // namespace halfwave
