// The error bound and the error estimate of one call. docs/numerics.md derives both.
#pragma once

#include <halfwave/functional.h>

#include "ops/src/engines/engine.h"

namespace halfwave {

enum class ErrorKind : std::uint8_t { kBound, kEstimate };

// The tensors have passed their checks; `grad_output` may be undefined.
ErrorNorms error_norms(ErrorKind kind, const Settings& settings, const ForwardTensors& tensors,
                       const at::Tensor& grad_output);

}  // namespace halfwave
