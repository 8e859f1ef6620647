// From arguments as users write them to the operators' normal form.
#pragma once

#include <halfwave/options.h>

#include "ops/src/conv/settings.h"
#include "ops/src/engines/engine.h"

namespace halfwave {

// What follows the input and the weight, as the user wrote it. It refers to the caller's values.
struct Arguments {
  at::Tensor bias;
  Settings
      settings;  // A list may have one entry for all axes, and the padding is one for both ends.
  std::optional<std::string_view> padding_rule{};
  bool transposed = false;
  at::IntArrayRef output_padding = kNoPadding;

  static constexpr std::array<int64_t, 1> kNoPadding{0};
};

Arguments arguments_of(const ConvFuncOptions& options);

// A call with a batch axis, and with each list spelt out for each axis. It refers to the strings
// of `given`.
class NormalCall {
 public:
  NormalCall(int64_t rank, const at::Tensor& input, const at::Tensor& weight,
             const Arguments& given);

  [[nodiscard]] Settings settings() const;
  [[nodiscard]] at::IntArrayRef output_padding() const { return output_padding_; }
  // As the autocast now in force would cast them. They are not yet checked.
  [[nodiscard]] const ForwardTensors& tensors() const { return tensors_; }

  [[nodiscard]] at::Tensor with_batch(const at::Tensor& tensor) const {
    return batched_ || !tensor.defined() ? tensor : tensor.unsqueeze(0);
  }
  [[nodiscard]] at::Tensor as_given(const at::Tensor& result) const {
    return batched_ || !result.defined() ? result : result.squeeze(0);
  }

 private:
  void apply_rule(std::string_view rule, const at::Tensor& weight);

  using List = c10::SmallVector<int64_t, 6>;

  Settings given_;
  bool batched_;
  List stride_;
  List padding_;
  List output_padding_;
  List dilation_;
  ForwardTensors tensors_;
};

// The number of spatial axes. Throws unless it is 1, 2 or 3.
int64_t rank_of(const at::Tensor& weight);

}  // namespace halfwave
