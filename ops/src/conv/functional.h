// The public functions as the bindings enter them, with views in place of options, and their parts.
#pragma once

#include <halfwave/functional.h>

#include "ops/src/conv/normal_call.h"

namespace halfwave {

at::Tensor convolve(int64_t rank, const at::Tensor& input, const at::Tensor& weight,
                    const Arguments& given);
// Whether torch's own convolution could make the output, and the gradients that are wanted.
bool is_direct(const at::Tensor& input, const at::Tensor& weight, const Arguments& given);

Explanation explain(const at::Tensor& input, const at::Tensor& weight, const Arguments& given);
ErrorNorms error_norms(ErrorKind kind, const at::Tensor& input, const at::Tensor& weight,
                       const Arguments& given, const at::Tensor& grad_output);

// Throws if an engine or a precision is named for tensors that no engine reads.
bool needs_stock(const NormalCall& call, bool transposed);

at::Tensor stock_convolution(const NormalCall& call, bool transposed);

// The operands of that gradient. `input` is a placeholder with the result's sizes. Throws what
// torch's transposed convolution would for a wrong argument.
BackwardTensors as_input_gradient(const NormalCall& call);

// The bias, shaped so that it can be added to the result.
at::Tensor bias_column(const NormalCall& call);

}  // namespace halfwave
