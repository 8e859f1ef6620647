// Convolution that is causal to the bit.
//
// The causal matrix is cut into triangles on its diagonal, and squares below that double in size:
//
//     D
//     1 D
//     2 2 D
//     2 2 1 D
//
// The triangles are direct sums. A square takes a block to the block after it, so all that its
// transform and its scale see is past. The squares of one level are the items of one convolution.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "ops/src/sequences/filtering.h"

namespace halfwave::sequences {

class StrictFiltering {
 public:
  // A block of `size` samples starts every `step`, and acts on the `size` samples after it.
  struct Level {
    int64_t size;
    int64_t step;
  };

  // As for Filtering::whole. It keeps a reference to the call.
  StrictFiltering(const Call& call, const at::Tensor& lines, const at::Tensor& taps);

  // In the working dtype. Autograd sees it.
  [[nodiscard]] at::Tensor forward() const;

  // `forward()` times the gate, if there is one, into a result of the gate's dtype: one GPU kernel
  // sums the triangles and adds the squares' results. Returns false, and does nothing, without it.
  [[nodiscard]] bool run_kernel(const at::Tensor& result, const at::Tensor& gate) const;

  [[nodiscard]] int64_t diagonal_size() const { return diagonal_size_; }
  [[nodiscard]] const std::vector<Level>& levels() const { return levels_; }
  // Its items are each line's blocks, line after line.
  [[nodiscard]] Filtering squares(Level level) const;

 private:
  const Call& call_;
  int64_t length_;
  bool has_kernel_;
  int64_t diagonal_size_;
  std::vector<Level> levels_;
  at::Tensor taps_;
  // [filters, items, padded length], so that one stride leads through all of a filter's blocks.
  at::Tensor lines_;
};

// The causal convolution of each of `blocks` [filters, count, size] on its own, by direct sums, for
// the samples from `first` on. No sample changes a bit of an output before it.
at::Tensor convolve_within_blocks(const at::Tensor& blocks, const at::Tensor& taps,
                                  int64_t first = 0);

}  // namespace halfwave::sequences
