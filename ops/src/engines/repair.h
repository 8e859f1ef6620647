// What follows an FFT engine that is checked: the results that its noise could have spoilt are
// found, and summed directly.
#pragma once

#include "kernels/core/repair.h"
#include "ops/src/engines/engine.h"

namespace halfwave {

// Both return the flags, as [items, channels, blocks], or as [outputs, inputs, 1] for the weight's
// gradient. `tensors` has the three of the convolution, of which that in the role `made` is mended.
at::Tensor repair(const Job& job, Role made, const Noise& noise, PerResult<at::Tensor> tensors,
                  const at::Tensor& bias = {}, const at::Tensor& later_gate = {});
// For a GPU, where the tensors may have gates. `before_sums` takes the flags, and returns them as
// they were.
at::Tensor repair(const Job& job, Role made, const Noise& noise, const SumTask& task,
                  const std::function<at::Tensor(const Check&, at::Tensor)>& before_sums = {});

// From a result's flags to a value for each of its samples.
at::Tensor flags_by_sample(const at::Tensor& flags, const Problem& problem, Role made);

// Redoes by a transform in fp64 those planes that would take far longer to sum directly, and clears
// their flags. It reads the flags, so it is for the CPU.
void redo_long_sums(const Job& job, Role made, const PerResult<at::Tensor>& tensors,
                    const at::Tensor& bias, const at::Tensor& flags);
// The same on a GPU, for planes and volumes, with no wait for it. Returns the flags as they were.
at::Tensor redo_long_sums(const Job& job, Role made, const PerResult<at::Tensor>& tensors,
                          const at::Tensor& bias, const Check& check, const at::Tensor& flags);

}  // namespace halfwave
