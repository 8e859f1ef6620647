// From tensors to a launch of the plane kernel.
#pragma once

#include "kernels/core/kernel_call.h"
#include "kernels/core/tensor_view.h"
#include "kernels/plane/arrangement.h"
#include "kernels/plane/plan.h"

namespace halfwave {

PlaneBatch batch_of(const TensorView& tensor);
KernelCall plane_call(const PlaneLaunch& launch);

namespace plane {

// Forward, the source is the input, and backward the output's gradient. The results that are given
// are made. Rows are contiguous or, in a channels-last problem, pixels. So are the taps and the
// bias.
struct Operands {
  bool backward = false;
  TensorView source{};
  TensorView result{};  // A gradient that is to be folded is padded, contiguous and in fp32.
  TensorView input{};
  TensorView taps{};
  TensorView bias{};
  TensorView grad_taps{};
  TensorView grad_bias{};
  // If given, those two gradients go here: [slices, taps of all channels + channels].
  float* parts = nullptr;
  // For a job that is checked: see PlaneArguments.
  Levels<float>* levels = nullptr;
  TapsLevels<float>* taps_levels = nullptr;
};

struct Parts {
  int slices;  // Blocks that share a channel's tiles. If more than one, the caller sums `parts`.
  int terms;   // Of a channel's `taps_levels`.
};

Parts parts_of(const Job& job, const Plan& plan, const Operands& operands);

void launch(const Job& job, const Plan& plan, const Operands& operands, const Launcher& launcher);

}  // namespace plane
}  // namespace halfwave
