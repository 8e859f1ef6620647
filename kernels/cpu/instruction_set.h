// The kernels under simd/, which are compiled once for each instruction set.
#pragma once

#include <cstdint>
#include <tuple>

#include "kernels/core/causal/level.h"
#include "kernels/core/noise.h"
#include "kernels/cpu/tile_map.h"

namespace halfwave::cpu {

// Peaks in this range need no scale: nothing overflows, and what underflows is negligible.
inline constexpr int kLowestPeakExponent = -80;
inline constexpr int kHighestPeakExponent = 30;

// One run of a kernel. It makes the result, the filters' gradient, or both.
struct Pass {
  const Problem& problem;
  const CpuPass& plan;
  const TileMap& map;
  Operand source;  // The input or, backward, the output's gradient.
  Operand taps;
  Operand result;
  Operand input;
  Operand grad_taps;  // For several parts, their filters follow one another.
  KeptSpectra kept;   // May be empty.
  Threads threads;
  std::byte* shared;
  std::byte* own;  // Each worker's memory, one after another.
  int64_t own_bytes;
};

// See simd/direct.h.
template <class Real>
struct DirectKernels {
  // Adds to a block's sums those of some rows and columns of taps.
  void (*correlate_block)(const Real* window, int pitch, const Real* taps, int rows, int columns,
                          Real* sums);
  void (*count_taps)(const Real* taps, int count, TapCounts<Real>& counts);
  bool (*all_reach)(const Real* values, int count, Real floor);
};

struct InstructionSet {
  // These two return whether some window's peak was out of range, or not finite.
  bool (*fused)(const Pass& pass);
  bool (*staged)(const Pass& pass);
  // Between elements at a stride and floats, which have room for a vector more.
  void (*read)(Scalar element, const std::byte* from, int64_t stride, int64_t count, float* to);
  void (*write)(Scalar element, const float* from, int64_t count, std::byte* to, int64_t stride);
  DirectKernels<float> of_floats;
  DirectKernels<double> of_doubles;
  void (*causal_head)(const causal::Sum& sum, const Threads& threads);
  void (*causal_level)(const causal::Level& level, const Threads& threads);
  void (*causal_gradient)(const causal::Gradient& gradient, const Threads& threads);

  template <class Real>
  [[nodiscard]] const DirectKernels<Real>& direct() const {
    return std::get<const DirectKernels<Real>&>(std::tie(of_floats, of_doubles));
  }
};

extern const InstructionSet kPortable;
extern const InstructionSet kAvx2;
extern const InstructionSet kAvx512;

// The floats in the widest vector that this CPU and this build have: 4, 8 or 16.
int widest_lanes();
// Of a core's own cache.
int cache_bytes();
// As Device means it.
int sixteen_bit_level();

// Throws std::runtime_error if the CPU lacks it.
const InstructionSet& instruction_set(int lanes);

}  // namespace halfwave::cpu
