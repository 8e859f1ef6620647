// How a stream cuts up its signal and its filter.
#pragma once

#include <cstdint>

namespace halfwave::sequences {

struct Partitioning {
  explicit Partitioning(int64_t taps);

  int64_t size;   // Of a block of samples.
  int64_t count;  // Of the past blocks that reach into the present one.
};

}  // namespace halfwave::sequences
