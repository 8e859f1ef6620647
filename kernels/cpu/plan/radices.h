// The lengths that the CPU's complex transform takes, and their split into stages.
#pragma once

#include <cstdint>
#include <vector>

namespace halfwave {

struct CpuRadices {
  std::vector<int> stages;
  double cycles = 0;  // For one complex vector to pass through them all.
};

// Rising, from 2 to 2^28: those with no prime factor above 7.
const std::vector<int64_t>& cpu_lengths();

// The quickest stages for such a length, with vectors of so many floats.
CpuRadices cpu_radices(int64_t length, int lanes);

}  // namespace halfwave
