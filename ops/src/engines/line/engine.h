// The fused and staged engines for 1-D convolution: they hand tensors to the line kernels.
#pragma once

#include "ops/src/engines/engine.h"

namespace halfwave {

// Lines [items, channels, length] and what multiplies them: see LineTensor. Any may be undefined.
// They may have any strides.
struct GatedLines {
  at::Tensor values{};
  at::Tensor gate{};
  at::Tensor second_output{};
  at::Tensor second_gate{};
};

// One pass. It makes those of `result`, `grad_taps` and `output` that are defined.
struct LineCall {
  bool backward = false;
  GatedLines source{};
  GatedLines result{};
  GatedLines input{};
  // [1, channels, taps], each in any of the kernels' types. The gradient is contiguous.
  at::Tensor taps{};
  at::Tensor grad_taps{};
  // What the forward pass makes of `input`, where a backward pass wants that too.
  GatedLines output{};
  at::Tensor bias{};
  bool reversed_taps = true;

  // Replaces each of the defined tensors of items.
  template <class Change>
  void change_lines(Change change) {
    for (GatedLines* lines : {&source, &result, &input, &output}) {
      for (at::Tensor* tensor :
           {&lines->values, &lines->gate, &lines->second_output, &lines->second_gate}) {
        if (tensor->defined()) *tensor = change(*tensor);
      }
    }
  }
};

void run_lines(const Job& job, const LineCall& call);

at::Tensor lines_forward(const Job& job, const ForwardTensors& tensors);
GradientList lines_backward(const Job& job, const BackwardTensors& tensors, GradientMask mask);

// The simulated engine, where it stands for these two.
at::Tensor simulated_lines_forward(const Job& job, const ForwardTensors& tensors);
GradientList simulated_lines_backward(const Job& job, const BackwardTensors& tensors,
                                      GradientMask mask);

}  // namespace halfwave
