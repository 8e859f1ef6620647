// Convolution and its gradients on the CPU. Problems here are not empty.
#pragma once

#include "kernels/core/levels.h"
#include "kernels/cpu/plan/plan.h"
#include "kernels/cpu/tensor.h"

namespace halfwave::cpu {

struct Context {
  const Problem& problem;
  const Plan& plan;
  Threads threads;
  // Of the size that the plan gives for the pass and these threads, and aligned to 64 bytes.
  std::byte* workspace;
  // Where the results' levels are wanted: see PassNorms.
  Levels<float>* levels = nullptr;
  TapsLevels<float>* taps_levels = nullptr;
};

struct Forward {
  TensorView input;
  TensorView weight;
  TensorView bias;
  TensorView output;
  KeptSpectra kept{};  // For a frozen weight.
};

struct Backward {
  TensorView grad_output;
  TensorView input;   // Read only for the weight's gradient.
  TensorView weight;  // Read only for the input's.
  TensorView grad_input;
  TensorView grad_weight;
  TensorView grad_bias;
};

// Whether some inputs are in no tile. Their gradient is zero, and is the caller's to write.
bool skips_inputs(const Problem& problem, const Plan& plan);

void convolve(const Context& context, const Forward& tensors);
void convolve_backward(const Context& context, const Backward& tensors);

}  // namespace halfwave::cpu
