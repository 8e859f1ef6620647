// What the CPU's kernels are given: tensors, and threads to run on.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <functional>

#include "kernels/core/tensor_view.h"

namespace halfwave::cpu {

inline TensorView contiguous_floats(std::byte* data, int64_t items, int64_t channels,
                                    PerAxis sizes) {
  const int64_t plane = sizes[0] * sizes[1] * sizes[2];
  return {data,  Scalar::kFp32,    items, channels,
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

// The first touch of fresh memory, 4 KB at a time, can take longer than the convolution that fills
// it. This is only a hint.
inline void prefer_large_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kPage = 2 << 20;
  const auto start = reinterpret_cast<uintptr_t>(data);
  const size_t skipped = round_up(start, kPage) - start;
  if (bytes < skipped + kPage) return;
  madvise(static_cast<std::byte*>(data) + skipped, (bytes - skipped) / kPage * kPage,
          MADV_HUGEPAGE);
#endif
}

}  // namespace halfwave::cpu
