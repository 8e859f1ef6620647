// One use of the convolution operator on behalf of a call of long_conv.
#pragma once

#include <halfwave/functional.h>

#include <array>
#include <string_view>
#include <vector>

#include "ops/src/conv/settings.h"
#include "ops/src/sequences/call.h"

namespace halfwave::sequences {

class Filtering {
 public:
  // Of whole lines [items, filters, length] with taps [filters, count], in the call's mode. For a
  // strict call this is the plain causal convolution.
  static Filtering whole(const Call& call, const at::Tensor& lines, const at::Tensor& taps);
  // What blocks [items, filters * partitions, size] add to the `size` samples after the newest of
  // them. `taps` is from `partition_taps`.
  static Filtering past(const Call& call, const at::Tensor& blocks, const at::Tensor& taps);

  // Throws what `forward` or `backward` would if the engine cannot serve it.
  void check_engine() const;

  // In the working dtype. Autograd sees both. `gates` are what the caller will multiply the result,
  // or the lines' gradient, by. Some may be undefined.
  [[nodiscard]] at::Tensor forward(at::TensorList gates = {}) const;
  // The gradients of the lines and of the taps.
  [[nodiscard]] std::array<at::Tensor, 2> backward(const at::Tensor& grad_output, bool lines,
                                                   bool taps, at::TensorList gates = {}) const;

  [[nodiscard]] ErrorNorms error_bound(const at::Tensor& grad_output = {}) const;

 private:
  Filtering(const Call& call, const at::Tensor& input, const at::Tensor& taps,
            std::array<int64_t, 2> padding, std::string_view padding_mode,
            std::string_view algorithm);

  [[nodiscard]] Settings settings() const;
  // As lines. The operator takes none, so a call that must go through it is checked without them.
  [[nodiscard]] std::vector<at::Tensor> gates_to_check(at::TensorList gates,
                                                       const at::Tensor& grad_output = {}) const;

  at::Tensor input_;
  at::Tensor weight_;
  std::array<int64_t, 2> padding_;
  std::string_view padding_mode_;
  std::string_view precision_;
  std::string_view algorithm_;
};

// [filters, count, 2 size - 1]. Partition p has the taps that reach from a block of `size` samples
// into the block p + 1 later.
at::Tensor partition_taps(const at::Tensor& taps, int64_t size, int64_t count);

}  // namespace halfwave::sequences
