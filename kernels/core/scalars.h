// The kernels' names for formats.
#pragma once

#include "kernels/core/format.h"
#include "kernels/plane/shape.h"

namespace halfwave {

constexpr Scalar scalar_of(Format format) {
  return format == kFp16 ? Scalar::kFp16 : format == kBf16 ? Scalar::kBf16 : Scalar::kFp32;
}

// Tensor cores serve fp32 with split operands.
constexpr Scalar operand_of(Format precision) {
  return precision == kFp32 ? Scalar::kSplit : scalar_of(precision);
}

}  // namespace halfwave
