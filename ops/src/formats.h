// Formats as torch's dtypes, and rounding tensors to them.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/core/format.h"

namespace halfwave {

// Throws for any but fp64, fp32, fp16 and bf16.
inline Format format_of(at::ScalarType dtype) {
  if (dtype == at::kHalf) return kFp16;
  if (dtype == at::kBFloat16) return kBf16;
  if (dtype == at::kFloat) return kFp32;
  TORCH_CHECK_NOT_IMPLEMENTED(
      dtype == at::kDouble, "input must be float64, float32, float16 or bfloat16, but is ", dtype);
  return kFp64;
}

inline Format format_of(const at::Tensor& tensor) { return format_of(tensor.scalar_type()); }

// For the four formats that torch has.
inline at::ScalarType dtype_of(Format format) {
  if (format == kFp16) return at::kHalf;
  if (format == kBf16) return at::kBFloat16;
  return format == kFp32 ? at::kFloat : at::kDouble;
}

// A new contiguous tensor of the same dtype.
at::Tensor round_values(const at::Tensor& tensor, Format format);

}  // namespace halfwave
