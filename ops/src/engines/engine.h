// What every engine takes and gives. Problems here are checked and not empty.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>

#include "kernels/choose/plan.h"
#include "ops/src/conv/settings.h"

namespace halfwave {

struct Job {
  Problem problem;
  Device device;
  Plan plan{};
};

struct ForwardTensors {
  at::Tensor input;
  at::Tensor weight;
  at::Tensor bias;  // May be undefined.
};

struct BackwardTensors {
  at::Tensor grad_output;
  at::Tensor input;
  at::Tensor weight;
};

// Of input, weight and bias. Those not in the mask may be undefined.
using GradientList = std::array<at::Tensor, 3>;

at::Tensor fused_forward(const Job& job, const ForwardTensors& tensors);
GradientList fused_backward(const Job& job, const BackwardTensors& tensors, GradientMask mask);

// The vendor and simulated engines, which differ only in their Transform.
at::Tensor spectral_forward(const Job& job, const ForwardTensors& tensors);
GradientList spectral_backward(const Job& job, const BackwardTensors& tensors, GradientMask mask);

at::Tensor direct_forward(const Job& job, const ForwardTensors& tensors);
GradientList direct_backward(const Job& job, const BackwardTensors& tensors, GradientMask mask);
// What torch's flags allow this job's fp32 operands to be rounded to, if anything.
std::optional<Format> direct_operand_format(const Job& job);

// The sizes of a tensor in `role`, after the given leading ones.
inline at::DimVector sizes_of(const Problem& problem, Role role, at::IntArrayRef leading) {
  at::DimVector sizes(leading);
  for (const Axis& axis : problem.axes()) sizes.push_back(axis.length(role));
  return sizes;
}

}  // namespace halfwave
