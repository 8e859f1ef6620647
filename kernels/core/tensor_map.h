// Tells the bulk copy engine (TMA, from sm_90 on) which boxes of a tensor of 16-bit values it will
// move. Compiled for host and device.
#pragma once

namespace halfwave {

// Axes count from the fastest, whose values are neighbours. A box lies densely in shared memory,
// with zeros for what is outside the tensor. A GPU needs the map in the driver's form: see
// `gpu::encode`.
struct alignas(64) TensorMap {
  static constexpr int kAxes = 5;
  static constexpr int kLongestBox = 256;
  static constexpr int kLongestStep = 8;

  void* data = nullptr;
  unsigned long sizes[kAxes] = {};
  unsigned long stride_bytes[kAxes - 1] = {};  // Multiples of 16, as is the address.
  unsigned box[kAxes] = {};
  unsigned steps[kAxes] = {};  // The box has every so-many-th of those values.
};

}  // namespace halfwave
