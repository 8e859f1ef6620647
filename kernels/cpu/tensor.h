// What the CPU's kernels are given: tensors as pointers and strides, and threads to run on.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "kernels/core/problem.h"

namespace halfwave::cpu {

enum class Element : std::uint8_t { kFloat, kHalf, kBfloat };

constexpr int64_t size_of(Element element) { return element == Element::kFloat ? 4 : 2; }

using Extents = std::array<int64_t, kMaxRank>;

// [items, channels, depth, rows, columns], of which lines and images have the last few axes. For
// filters, an item is an output channel, and a channel is an input of its group. A bias has one
// item. Strides are in elements.
struct Tensor {
  std::byte* data = nullptr;  // Null for a tensor that is not given, or not wanted.
  Element element = Element::kFloat;
  int64_t items = 0;
  int64_t channels = 0;
  Extents sizes{1, 1, 1};
  int64_t item_stride = 0;
  int64_t channel_stride = 0;
  Extents strides{};

  explicit operator bool() const { return data != nullptr; }
  [[nodiscard]] std::byte* plane(int64_t item, int64_t channel) const {
    return data + (item * item_stride + channel * channel_stride) * size_of(element);
  }
  [[nodiscard]] int64_t plane_size() const { return sizes[0] * sizes[1] * sizes[2]; }
  [[nodiscard]] Tensor some_items(int64_t first, int64_t count) const {
    Tensor part = *this;
    part.data = plane(first, 0);
    part.items = count;
    return part;
  }
};

inline Tensor contiguous_floats(std::byte* data, int64_t items, int64_t channels, Extents sizes) {
  const int64_t plane = sizes[0] * sizes[1] * sizes[2];
  return {data,  Element::kFloat,  items, channels,
          sizes, channels * plane, plane, {sizes[1] * sizes[2], sizes[2], 1}};
}

// Gives the memory that holds one chunk of a frozen filter's spectra, aligned to 64 bytes. It has
// `make` fill it the first time.
using KeptSpectra = std::function<std::byte*(int64_t chunk, int64_t bytes,
                                             const std::function<void(std::byte*)>& make)>;

struct Threads {
  int count = 1;
  // Calls work(0) to work(workers - 1), perhaps at once, and waits for them. It is asked for no
  // more than `count` workers.
  std::function<void(int workers, const std::function<void(int)>& work)> run;

  // Gives each worker a run of the tasks: work(worker, first, end).
  void share(int64_t tasks, const std::function<void(int, int64_t, int64_t)>& work) const {
    const int workers = tasks < count ? static_cast<int>(tasks) : count;
    if (workers <= 1) return work(0, 0, tasks);
    run(workers, [&](int i) { work(i, tasks * i / workers, tasks * (i + 1) / workers); });
  }
};

}  // namespace halfwave::cpu
