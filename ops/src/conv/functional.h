// The public functions, as the bindings enter them: with views in place of options.
#pragma once

#include <halfwave/functional.h>

#include "ops/src/conv/normal_call.h"

namespace halfwave {

at::Tensor convolve(int64_t rank, const at::Tensor& input, const at::Tensor& weight,
                    const Arguments& given);
Explanation explain(const at::Tensor& input, const at::Tensor& weight, const Arguments& given);
ErrorNorms error_norms(ErrorKind kind, const at::Tensor& input, const at::Tensor& weight,
                       const Arguments& given, const at::Tensor& grad_output);

}  // namespace halfwave
