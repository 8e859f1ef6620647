// The error bound and the error estimate of one call. docs/internals/numerics.md derives both.
#pragma once

#include <halfwave/functional.h>

#include "kernels/core/tiling.h"
#include "ops/src/engines/engine.h"

namespace halfwave {

// The tensor may be complex, or undefined.
inline at::Tensor in_float64(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.to(tensor.is_complex() ? at::kComplexDouble : at::kDouble)
                          : tensor;
}

// Adds the rounding of `exact + error` to the tensors' dtype.
at::Tensor with_final_rounding(ErrorKind kind, Format dtype, const at::Tensor& error,
                               const at::Tensor& exact);

// Infinite where `peak`, of the result or of a sum on the way, is beyond `format` or is NaN.
at::Tensor unless_overflowing(const at::Tensor& error, const at::Tensor& peak, Format format);

// The dtype to which autograd casts the gradient of `cast`, if that is a cast of `given`.
inline std::optional<at::ScalarType> cast_back(const at::Tensor& given, const at::Tensor& cast) {
  if (given.scalar_type() == cast.scalar_type()) return std::nullopt;
  return given.scalar_type();
}

// From the error of a call on the operands that autocast made, whose exact result is `of_cast`, to
// its error against `of_given`. Autograd then casts a gradient back, to `dtype`. The norms are over
// the last axes, which `error` lacks.
at::Tensor with_casts(ErrorKind kind, const at::Tensor& error, const at::Tensor& of_cast,
                      const at::Tensor& of_given, std::optional<at::ScalarType> dtype = {});

// The tensors have passed their checks; `grad_output` may be undefined.
ErrorNorms error_norms(ErrorKind kind, const Settings& settings, const ForwardTensors& tensors,
                       const at::Tensor& grad_output, const at::Tensor& addend = {});

// The output and, given `grad_output`, both gradients in float64, by the quickest engine.
ErrorNorms exact_results(const Settings& settings, const ForwardTensors& tensors,
                         const at::Tensor& grad_output);

// How direct sums are made: by our kernels, unless this says otherwise.
struct DirectSums {
  bool by_torch = false;
  std::optional<Format> operands{};  // What torch's flags let it round them to.
  PerResult<at::Tensor> samples{};   // Which ones are summed so, if not all.
};

ErrorNorms direct_sum_error(const Problem& problem, const ErrorQuestion& question,
                            const DirectSums& how = {});

// Of an engine that transforms these tiles by matrices or butterflies, and its taps in fp32 or
// better.
ErrorNorms fft_error(const Job& job, const Tilings& tilings, const ErrorQuestion& question);

// Along the last axis, in float64.
at::Tensor l2_norms(const at::Tensor& lines);

}  // namespace halfwave
