// The stages and twiddles of the CPU's complex transform, which simd/fft.h runs.
//
// The transform evaluates a polynomial at the roots of z^n - c. A stage of radix r splits each
// block's modulus into r of degree n / r, so all the butterflies of a block share their twiddles.
// It works in place, and leaves the frequencies in an order of its own.
#pragma once

#include <complex>
#include <cstdint>
#include <memory>
#include <vector>

namespace halfwave::cpu {

enum class Modulus : std::uint8_t {
  kCyclic,  // c = 1: the DFT.
  // c = i. On x[k] + i x[k + n], that gives a real line's spectrum at half-integer frequencies.
  kRightAngle,
};

struct Twiddle {
  float re;
  float im;
};

struct FftStage {
  int radix;
  int64_t blocks;
  int64_t span;                   // Between the points of a butterfly.
  std::vector<Twiddle> twiddles;  // radix - 1 for each block.
};

struct FftTable {
  // With `lanes` above 1, the transform has length * lanes points, and a vector holds neighbours.
  FftTable(int64_t length, Modulus modulus, int vector_lanes, int lanes);

  [[nodiscard]] int64_t cost() const;

  int64_t length;
  std::vector<FftStage> stages;
  // For the stage across lanes: lanes - 1 complex vectors for each `lanes` blocks.
  std::vector<float> lane_twiddles;
};

// The length is one of cpu_lengths().
std::shared_ptr<const FftTable> fft_table(int64_t length, Modulus modulus, int vector_lanes,
                                          bool across_lanes = false);

// For the causal kernels, which work in doubles too: the root at each node of the tree in
// core/causal/level.h. Node n has the children 2n and 2n + 1.
std::shared_ptr<const std::vector<std::complex<double>>> tree_of_roots(int log_size);

}  // namespace halfwave::cpu
