// The fused and staged engines of a GPU, for 1-D convolution.
#pragma once

#include "kernels/line/plan.h"
#include "ops/src/engines/engine.h"

namespace halfwave::line {

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors, Noises& noises);
GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask, Noises& noises);
ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question);

// The simulated engine, which the first two call where the job is for it.
at::Tensor simulate_forward(const Job& job, const Plan& plan, const ForwardTensors& tensors,
                            Noises& noises);
GradientList simulate_backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                               GradientMask mask, Noises& noises);

// Lines [items, channels, length] and what multiplies them: see LineTensor. Any may be undefined.
// They may have any strides.
struct GatedLines {
  at::Tensor values{};
  at::Tensor gate{};
  at::Tensor second_output{};
  at::Tensor second_gate{};
};

// One pass. It makes those of `result`, `grad_taps` and `output` that are defined.
struct Call {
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
  at::Tensor levels{};  // `run` provides them.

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

// A job that is checked cannot make `output`.
Noises run(const Job& job, const Plan& plan, const Call& call);

}  // namespace halfwave::line

namespace halfwave {

// The tiles of one pass of a job with a line::Plan.
struct LineTiles {
  const Job& job;
  const line::Plan& plan;
  bool backward;

  // From [items, channels, length] to [items, channels, tiles, FFT size], and back. Filters are
  // one item with one tile. On the way back, what lies in a repeating padding is folded.
  [[nodiscard]] at::Tensor cut(const at::Tensor& samples, Role role) const;
  [[nodiscard]] at::Tensor paste(const at::Tensor& tiles, Role role) const;
};

// Each row's real matrix for one stage, in float64: see line/tables.cuh. The last stage has one
// for all rows, and twiddles [rows, radix] before it.
at::Tensor line_matrices(const LineRadices& radices, int stage, at::Device device);
at::Tensor line_twiddles(const LineRadices& radices, at::Device device);

// exp(-2 pi i turns)
at::Tensor roots_of_unity(const at::Tensor& turns);

}  // namespace halfwave
