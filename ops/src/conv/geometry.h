// Checks a convolution's tensors and infers its results. Sizes may be symbolic.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/core/problem.h"
#include "ops/src/conv/settings.h"

namespace halfwave {

struct ResultShape {
  c10::SymDimVector sizes;
  at::MemoryFormat layout = at::MemoryFormat::Contiguous;

  [[nodiscard]] bool is_transposed_line() const {
    return sizes.size() == 3 && layout == at::MemoryFormat::ChannelsLast;
  }
  // An uninitialised result with the dtype and device of `other`.
  [[nodiscard]] at::Tensor empty_like(const at::Tensor& other) const;
  // An engine's result, with the very strides that shape inference promises.
  [[nodiscard]] at::Tensor conform(const at::Tensor& result) const;
};

// A tensor with no memory and no layout, which tells convolution_backward the input's sizes. The
// input's gradient then takes the layout of the output's.
at::Tensor make_placeholder(c10::SymIntArrayRef sizes, const at::Tensor& like);
bool is_placeholder(const at::Tensor& tensor);

at::MemoryFormat output_layout(const at::Tensor& input, const at::Tensor& weight);

void check_list(const char* name, at::IntArrayRef values, int64_t count, int64_t least);
void check_lists(const Settings& settings, int64_t rank);
void check_like_input(const char* name, const at::Tensor& tensor, const at::Tensor& input);
// The bias may be undefined.
void check_bias(const at::Tensor& bias, const c10::SymInt& channels, const at::Tensor& input);
void check_grad_output(const at::Tensor& grad_output, const ResultShape& output,
                       const at::Tensor& input);

// Both throw what torch's convolution would for a wrong argument.
ResultShape output_shape(const Settings& settings, const at::Tensor& input,
                         const at::Tensor& weight, const OptionalTensor& bias);
std::array<ResultShape, 3> gradient_shapes(const Settings& settings, const at::Tensor& grad_output,
                                           const at::Tensor& input, const at::Tensor& weight);

// The normal form of a convolution that has passed its checks, but for its layout.
Problem make_problem(const Settings& settings, const at::Tensor& input, const at::Tensor& weight);

}  // namespace halfwave
