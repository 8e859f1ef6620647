// How the line kernels find a tensor's samples. Compiled for host and device.
#pragma once

#include "kernels/core/scalar.h"
#include "kernels/core/window.h"

namespace halfwave {

// The most samples that a lane moves with one instruction.
inline constexpr int kLineVector = 8;

struct LineFormat {
  Scalar data = Scalar::kBf16;
  int halves = 2;         // 1 if the second half is all zeros, or is not wanted.
  bool aligned = true;    // Every vector of samples is aligned, and wholly inside or outside.
  bool reversed = false;  // Positions count backwards from the last sample, as the taps' do.
  bool tiled = false;     // Each item has several windows.
  bool spectra = false;   // Whole, contiguous rows that a pass has made, each with an exponent.
  bool wraps = false;     // Beyond either end, the line starts again. Only tiles do this.
  // With one, each sample is multiplied by its gate's as it is read or written. With two, a result
  // is written a second time, under another gate.
  int gates = 0;

  // None of the rest is `aligned`.
  bool spaced = false;         // Zeros stand between the samples, for a stride or a dilation.
  bool padded = false;         // The line's ends repeat some of its samples.
  bool strided = false;        // Samples are not neighbours in memory.
  bool channels_last = false;  // Channels are, so several are transposed together.
  bool paired = false;         // Each aligned word holds two of them.

  // What a warp gets from the channel transpose, or gives it. The gates are applied on its other
  // side.
  [[nodiscard]] constexpr LineFormat loaded() const {
    return channels_last ? LineFormat{gates > 0 ? Scalar::kFp32 : data, halves} : *this;
  }
};

// Where the warp groups of a group of neighbouring channels exchange samples: see
// channels_last.cuh.
struct ChannelTransposeShape {
  int words = 0;   // That a thread sends in one round, at most. With none, nothing is transposed.
  int blocks = 1;  // Of the group. More than one form a cluster.

  static constexpr int kMbarrierWords = 4;
  static constexpr int kGapWords = 4;  // Puts neighbouring channels in different banks.

  [[nodiscard]] constexpr int buffer_words(int warp_groups, int threads) const {
    return threads * words + kGapWords * warp_groups * blocks;
  }
  [[nodiscard]] constexpr int shared_words(int warp_groups, int threads) const {
    return words == 0 ? 0 : kMbarrierWords + 2 * buffer_words(warp_groups, threads);
  }
};

// A tensor of another one's type and sizes, by how many bytes its start and its strides differ.
struct Beside {
  long long start = 0;
  long long item = 0;
  long long channel = 0;
  int sample = 0;
};

// Lines [items, channels, length]. Strides count elements.
struct Lines {
  void* data = nullptr;
  long long item_stride = 0;
  long long channel_stride = 0;
  int sample_stride = 1;
  int length = 0;  // With the spaces and the repeated samples, which the next fields count too.
  // Position p of a tile holds the sample first + tile * step + p, or first - p if reversed. Only
  // the positions from `begin` to `end` are read or written.
  int first = 0;
  int begin = 0;
  int end = 0;

  unsigned spacing = 1;
  // Of a padded line: its own samples, and how many stand before them.
  int size = 0;
  int before = 0;
  PaddingMode mode = PaddingMode::kZeros;

  int* exponents = nullptr;  // Of spectra: the true row is the stored one times 2^exponent.
  Beside gate{};
  Beside second_output{};
  Beside second_gate{};
};

}  // namespace halfwave
