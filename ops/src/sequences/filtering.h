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
  Filtering(const Call& call, const at::Tensor& lines, const at::Tensor& taps);

  // Throws what `forward` or `backward` would if the engine cannot serve it.
  void check_engine() const;

  // In the working dtype. `gates` are what the caller will multiply the result,
  // or the lines' gradient, by. Some may be undefined.
  [[nodiscard]] at::Tensor forward(at::TensorList gates = {}) const;
  // The gradients of the lines and of the taps.
  [[nodiscard]] std::array<at::Tensor, 2> backward(const at::Tensor& grad_output, bool lines,
                                                   bool taps, at::TensorList gates = {}) const;

  [[nodiscard]] ErrorNorms error_bound(const at::Tensor& grad_output = {}) const;

 private:
  [[nodiscard]] Settings settings() const;
  [[nodiscard]] std::vector<at::Tensor> as_lines(at::TensorList gates) const;

  at::Tensor input_;
  at::Tensor weight_;
  std::array<int64_t, 2> padding_;
  std::string_view padding_mode_;
  std::string_view precision_;
  std::string_view algorithm_;
};

}  // namespace halfwave::sequences
