// The sizes of a convolution's operands that the error model needs, all in float64.
#pragma once

#include "ops/src/engines/common/tiles.h"

namespace halfwave {

// Each is [tiles * items, groups, channels], or [groups, out, in] for the taps.
struct Magnitudes {
  at::Tensor l1;
  at::Tensor l2;        // With the padding's repeated samples.
  at::Tensor spectrum;  // Unnormalised, over the covering FFT sizes, which form a last axis.
  at::Tensor peak;      // The spectrum's largest magnitude.
};

Magnitudes measure(const Tiles& tiles, const at::Tensor& tensor, Role role);

// L2 norms over all axes after the first two.
at::Tensor plane_norms(const at::Tensor& planes);

}  // namespace halfwave
