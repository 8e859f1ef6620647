#include "ops/src/conv/normal_call.h"

#include <algorithm>

#include "ops/src/engines/common/frozen.h"
#include "ops/src/tracking.h"

namespace halfwave {

Arguments arguments_of(const ConvFuncOptions& options) {
  const Padding& padding = options.padding();
  return {options.bias(),
          {options.stride().values, padding.amounts.values, options.dilation().values,
           options.groups(), options.padding_mode(), options.precision(), options.algorithm()},
          padding.named ? std::optional<std::string_view>(padding.rule) : std::nullopt,
          options.transposed(),
          options.output_padding().values};
}

NormalCall::NormalCall(int64_t rank, const at::Tensor& input, const at::Tensor& weight,
                       const Arguments& given)
    : given_(given.settings), batched_(input.dim() == rank + 2) {
  const char* const function = given.transposed ? "conv_transpose" : "conv";
  TORCH_CHECK(batched_ || input.dim() == rank + 1, "Expected ", rank + 1, "D (unbatched) or ",
              rank + 2, "D (batched) input to ", function, rank,
              "d, but got input of size: ", input.sym_sizes());
  TORCH_CHECK(weight.dim() == rank + 2, "weight must have ", rank + 2, " dimensions for ", function,
              rank, "d, but has sizes ", weight.sym_sizes());
  const auto for_each_axis = [&](const char* name, at::IntArrayRef values) {
    TORCH_CHECK(values.size() == 1 || std::ssize(values) == rank, name, " must be one integer or ",
                rank, " of them, but got ", values);
    return values.size() == 1 ? List(rank, values[0]) : List(values.begin(), values.end());
  };
  stride_ = for_each_axis("stride", given_.stride);
  dilation_ = for_each_axis("dilation", given_.dilation);
  output_padding_ = for_each_axis("output_padding", given.output_padding);
  if (given.transposed) {
    TORCH_CHECK(!given.padding_rule, "a transposed convolution's padding must be integers, ",
                "but got '", given.padding_rule.value_or(""), "'");
    TORCH_CHECK_VALUE(given_.padding_mode == "zeros", "a transposed convolution has only ",
                      "padding_mode 'zeros', but got '", given_.padding_mode, "'");
  } else {
    TORCH_CHECK(std::ranges::count(output_padding_, 0) == rank,
                "output_padding is for transposed convolutions, not for conv", rank, "d");
  }
  if (given.padding_rule) {
    apply_rule(*given.padding_rule, weight);
  } else {
    for (const int64_t amount : for_each_axis("padding", given_.padding)) {
      padding_.append({amount, amount});
    }
  }
  tensors_ = {autocast_operand(with_batch(input)), autocast_operand(weight),
              autocast_operand(given.bias)};
  pass_on_freeze(weight, tensors_.weight);
}

int64_t rank_of(const at::Tensor& weight) {
  TORCH_CHECK(weight.dim() >= 3 && weight.dim() <= 2 + kMaxRank,
              "weight must have 3, 4 or 5 dimensions, but has sizes ", weight.sym_sizes());
  return weight.dim() - 2;
}

Settings NormalCall::settings() const {
  return {stride_,          padding_,        dilation_, given_.groups, given_.padding_mode,
          given_.precision, given_.algorithm};
}

void NormalCall::apply_rule(std::string_view rule, const at::Tensor& weight) {
  TORCH_CHECK(rule == "valid" || rule == "same" || rule == "causal",
              "padding must be integers, 'valid', 'same' or 'causal', but got '", rule, "'");
  for (int64_t axis = 0; axis < std::ssize(stride_); ++axis) {
    TORCH_CHECK(rule != "same" || stride_[axis] == 1,
                "padding='same' is not supported for strided convolutions, but got stride ",
                at::IntArrayRef(stride_));
    const int64_t taps = weight.sym_size(2 + axis).guard_int(__FILE__, __LINE__);
    const int64_t total = rule == "valid" || taps == 0 ? 0 : (taps - 1) * dilation_[axis];
    const int64_t before = rule == "causal" ? total : total / 2;
    padding_.append({before, total - before});
  }
}

}  // namespace halfwave
