#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

#include "kernels/core/arithmetic.h"

namespace halfwave::cpu {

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
