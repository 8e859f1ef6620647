// Laying a tensor's samples on an FFT's points, and the transposes of those maps.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/core/problem.h"

namespace halfwave {

// Adds the axis's padding to `dim`.
at::Tensor pad(const at::Tensor& samples, int64_t dim, const Axis& axis);
// Adds each gradient of the padding to the sample that it repeats, in a fixed order.
at::Tensor fold(const at::Tensor& padded, int64_t dim, const Axis& axis);

// One tap joins `count` outputs in a row to every stride-th sample of the input's placement.
struct TapReach {
  int64_t first_input;
  int64_t first_output;
  int64_t count;
};

TapReach tap_reach(const Axis& axis, int64_t tap);

// What a sample is multiplied by when it wraps around position 0.
enum class Wrap : std::uint8_t { kCyclic, kNegacyclic };

struct PeriodicAxis {
  Axis axis;
  int64_t fft_size;
  Wrap wrap;

  // Puts the samples along `dim` at their role's positions, with zeros elsewhere.
  [[nodiscard]] at::Tensor embed(const at::Tensor& samples, int64_t dim, Role role) const;
  [[nodiscard]] at::Tensor extract(const at::Tensor& periodic, int64_t dim, Role role) const;
};

}  // namespace halfwave
