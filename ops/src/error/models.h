// What the families' models of their error share.
#pragma once

#include "kernels/core/tiling.h"
#include "ops/src/error/norms.h"

namespace halfwave {

// The output and, given `grad_output`, both gradients in float64, by the quickest engine.
ErrorNorms exact_results(const Settings& settings, const ForwardTensors& tensors,
                         const at::Tensor& grad_output);

// Of an engine that transforms these tiles by matrices or butterflies, and its taps in fp32 or
// better.
ErrorNorms fft_error(const Job& job, const Tilings& tilings, const ErrorQuestion& question);

}  // namespace halfwave
