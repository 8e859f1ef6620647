// The error of each kind of engine, before the result is rounded to the tensors' dtype.
#pragma once

#include "ops/src/error/norms.h"

namespace halfwave {

// The output and, given `grad_output`, both gradients in float64, by the quickest engine.
ErrorNorms exact_results(const Settings& settings, const ForwardTensors& tensors,
                         const at::Tensor& grad_output);

ErrorNorms fft_error(ErrorKind kind, const Job& job, const ForwardTensors& tensors,
                     const at::Tensor& grad_output);

// For a job with a LinePlan.
ErrorNorms line_error(ErrorKind kind, const Job& job, const ForwardTensors& tensors,
                      const at::Tensor& grad_output);

// For a job with a DensePlan.
ErrorNorms dense_error(ErrorKind kind, const Job& job, const ForwardTensors& tensors,
                       const at::Tensor& grad_output);

ErrorNorms direct_error(ErrorKind kind, const Job& job, const Settings& settings,
                        const ForwardTensors& tensors, const at::Tensor& grad_output);

}  // namespace halfwave
