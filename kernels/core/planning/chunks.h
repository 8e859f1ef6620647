// Cuts the work of the engines that keep spectra in memory into chunks under the workspace limit.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/core/request.h"

namespace halfwave {

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  [[nodiscard]] int64_t end() const { return first + count; }
};

template <class Visit>
void for_each_chunk(int64_t count, int64_t chunk, Visit visit) {
  for (int64_t first = 0; first < count; first += chunk)
    visit(Range{first, std::min(chunk, count - first)});
}

// How many go at a time, and the bytes that they take.
struct Chunks {
  int64_t items = 0;
  int64_t groups = 0;
  // Of a group's channels that are made: forward, and backward.
  int64_t outputs = 0;
  int64_t inputs = 0;
  int64_t workspace = 0;
};

// Arrays the size of a channel's spectrum that ATen's operators keep alive at once.
inline int64_t live_spectra(const Job& job) {
  return job.engine == Engine::kVendor && job.problem.depthwise() ? 4 : 8;
}

// For work by those operators, on channels of so many points. It takes whole items while they fit
// in the limit, then some groups of one item, and at last some filters of one group.
Chunks plan_chunks(const Job& job, int64_t points);

}  // namespace halfwave
