// How a CPU runs one pass, and the memory that this takes. docs/internals/cpu.md describes the
// kernels.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "kernels/core/arithmetic.h"
#include "kernels/core/tiling.h"

namespace halfwave {

// What the lanes of a vector hold. A unit is one tile of one item.
enum class LaneUse : std::uint8_t {
  kGroups,    // The same channel of several groups, for several units.
  kSamples,   // Neighbouring samples of one line.
  kChannels,  // Neighbouring channels of one group. The spectra pass through main memory.
};

struct CpuPass {
  bool backward = false;
  // The radices in its FFT sizes are not used: `cpu_radices` gives them.
  Tiling tiling{};
  int lanes = 0;
  LaneUse use = LaneUse::kGroups;
  int groups_in_vector = 1;
  int units_in_vector = 1;
  // With kGroups or kSamples, the filters' gradient is summed in so many slices of the units.
  int64_t slices = 1;
  // With kChannels, so many units and vectors of the result's channels are taken at a time.
  int64_t unit_chunk = 0;
  int64_t vector_chunk = 0;

  [[nodiscard]] int64_t units(const Problem& problem) const {
    return problem.batch * tiling.count();
  }
  [[nodiscard]] int64_t rounds(const Problem& problem) const {
    return divide_up(units(problem), units_in_vector);
  }
  [[nodiscard]] int64_t group_vectors(const Problem& problem) const {
    return divide_up(problem.groups, groups_in_vector);
  }
  // The channels of a group that are filtered, and those that this makes.
  [[nodiscard]] int64_t sources(const Problem& problem) const {
    return backward ? problem.group_outputs : problem.group_inputs;
  }
  [[nodiscard]] int64_t results(const Problem& problem) const {
    return backward ? problem.group_inputs : problem.group_outputs;
  }
  // Each has its own sum of the filters' gradient.
  [[nodiscard]] int64_t parts() const { return slices * units_in_vector; }
};

// The buffers of one tile, in complex vectors. Its axes are depth, rows and columns, of which a
// problem has the last few. Pitches are odd, so that strided accesses use all of a cache's sets.
struct CpuTile {
  CpuTile(const Problem& problem, const CpuPass& pass);

  int rank;
  std::array<int64_t, kMaxRank> lengths{1, 1, 1};  // Of the complex transforms.
  int64_t row_pitch;
  int64_t plane_pitch;
  int64_t spectrum;  // All the frequencies.
  int64_t spectrum_pitch;
  int64_t strip;      // The frequencies that the last transforms and the products take at a time.
  int64_t partial;    // A tile that is transformed on all axes but its first.
  int64_t plane;      // A volume's plane whose rows are transformed.
  int64_t row_block;  // The floats of each lane that are transposed at a time.
  int64_t staging;    // Those of all lanes.
};

// The most that a pass takes.
struct CpuMemory {
  int64_t shared_bytes = 0;
  int64_t worker_bytes = 0;  // For each thread.
};

CpuMemory cpu_memory(const Problem& problem, const CpuPass& pass);

// The lengths that the CPU's complex transform takes, and their split into stages.
struct CpuRadices {
  std::vector<int> stages;
  double cycles = 0;  // For one complex vector to pass through them all.
};

// Rising, from 2 to 2^28: those with no prime factor above 7.
const std::vector<int64_t>& cpu_lengths();

// The quickest stages for such a length, with vectors of so many floats.
CpuRadices cpu_radices(int64_t length, int lanes);

}  // namespace halfwave
