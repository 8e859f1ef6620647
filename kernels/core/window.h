// Which samples of an axis each tile holds. Compiled for host and device.
#pragma once

namespace halfwave {

enum class PaddingMode : unsigned char { kZeros, kReflect, kReplicate, kCircular };

// The sample that a position in the padding of an axis repeats.
template <class Int>
constexpr Int repeated_sample(PaddingMode mode, Int position, Int size) {
  if (position < 0) {
    return mode == PaddingMode::kCircular  ? position + size
           : mode == PaddingMode::kReflect ? -position
                                           : 0;
  }
  if (position < size) return position;
  return mode == PaddingMode::kCircular  ? position - size
         : mode == PaddingMode::kReflect ? 2 * (size - 1) - position
                                         : size - 1;
}

// Sample i of a tile is at start(tile) + i * pitch, counted from the tensor's first sample. What
// lies outside the tensor and its padding is zero.
struct Window {
  int first = 0;
  int step = 0;
  int count = 1;
  int pitch = 1;
  // So many tiles in a row are interleaved.
  int phases = 1;
  int phase_step = 0;

  [[nodiscard]] constexpr int start(int tile) const {
    return first + tile / phases * step + tile % phases * phase_step;
  }
};

// How a kernel sees one axis of a tensor.
struct AxisCut {
  Window window;  // With no step, the axis is whole.
  // Padding that repeats samples, which a cut axis applies as it reads.
  PaddingMode mode = PaddingMode::kZeros;
  int before = 0;
  int after = 0;

  [[nodiscard]] constexpr bool whole() const { return window.step == 0; }
};

}  // namespace halfwave
