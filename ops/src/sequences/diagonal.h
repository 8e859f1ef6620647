#pragma once

#include <ATen/core/Tensor.h>

namespace halfwave::sequences {

// The causal convolution of each of `blocks` [filters, count, size] on its own, by direct sums, for
// the samples from `first` on. No sample changes a bit of an output before it.
at::Tensor convolve_within_blocks(const at::Tensor& blocks, const at::Tensor& taps,
                                  int64_t first = 0);

}  // namespace halfwave::sequences
