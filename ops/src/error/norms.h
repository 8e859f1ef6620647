// The error bound and the error estimate of one call. docs/numerics.md derives both.
#pragma once

#include <halfwave/functional.h>

#include "ops/src/engines/engine.h"

namespace halfwave {

enum class ErrorKind : std::uint8_t { kBound, kEstimate };

// Adds the rounding of `exact + error` to the tensors' dtype.
at::Tensor with_final_rounding(ErrorKind kind, Format dtype, const at::Tensor& error,
                               const at::Tensor& exact);

// The tensors have passed their checks; `grad_output` may be undefined.
ErrorNorms error_norms(ErrorKind kind, const Settings& settings, const ForwardTensors& tensors,
                       const at::Tensor& grad_output);

}  // namespace halfwave
