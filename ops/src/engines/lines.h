// The fused and staged engines for 1-D convolution: they hand tensors to the line kernels.
#pragma once

#include "ops/src/engines/engine.h"

namespace halfwave {

// Lines [items, channels, length] and what multiplies them: see LineTensor. Any may be undefined.
// Those that are written have contiguous samples; the others are copied if they have not.
struct GatedLines {
  at::Tensor values{};
  at::Tensor gate{};
  at::Tensor twin{};
  at::Tensor twin_gate{};
};

// One pass. It makes those of `result` and `grad_taps` that are defined.
struct LineCall {
  bool backward = false;
  GatedLines source{};
  GatedLines result{};
  GatedLines input{};
  // [1, channels, taps], each in any of the kernels' types. The gradient is contiguous.
  at::Tensor taps{};
  at::Tensor grad_taps{};
  at::Tensor bias{};
  bool reversed_taps = true;
};

void run_lines(const Job& job, const LineCall& call);

// For GPU tensors [items, channels, length] of one type. These are quick on a transposed view.
void copy_lines(const at::Tensor& result, const at::Tensor& source);
at::Tensor with_contiguous_samples(const at::Tensor& lines);

at::Tensor lines_forward(const Job& job, const ForwardTensors& tensors);
GradientList lines_backward(const Job& job, const BackwardTensors& tensors, GradientMask mask);

// The simulated engine, where it stands for these two.
at::Tensor simulated_lines_forward(const Job& job, const ForwardTensors& tensors);
GradientList simulated_lines_backward(const Job& job, const BackwardTensors& tensors,
                                      GradientMask mask);

}  // namespace halfwave
