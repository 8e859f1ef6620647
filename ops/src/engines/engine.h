// What every family's engine takes and gives. Problems here are checked and not empty.
//
// run.cpp finds a family's `forward`, `backward` and `error` by the type of its plan. The errors
// are those of the results before they are rounded to the tensors' dtype.
#pragma once

#include <ATen/core/Tensor.h>
#include <halfwave/functional.h>

#include <array>

#include "kernels/core/repair.h"
#include "ops/src/conv/settings.h"

namespace halfwave {

struct ForwardTensors {
  at::Tensor input;
  at::Tensor weight;
  at::Tensor bias;  // May be undefined.
};

struct BackwardTensors {
  at::Tensor grad_output;
  at::Tensor input;
  at::Tensor weight;
  at::Tensor addend{};  // For each channel of the input's gradient: a transposed layer's bias.
};

// Of input, weight and bias. Those not in the mask may be undefined.
using GradientList = std::array<at::Tensor, 3>;

// What an engine reports of a result, if its job is checked.
struct Noise {
  // [items, channels, tiles, Levels], or for the weight's gradient [outputs, inputs, terms,
  // TapsLevels].
  at::Tensor levels;
  NoiseModel model;
};
using Noises = PerResult<Noise>;

// What a caller adds to the check, and learns from it.
struct Checking {
  // The output or the input's gradient will be multiplied by each of these, which are like it.
  at::TensorList gates{};
  PerResult<at::Tensor>* flags = nullptr;
};

// The last is no error, but is asked for as they are: each plane's share of repaired samples.
enum class ErrorKind : std::uint8_t { kBound, kEstimate, kRepairs };

struct ErrorQuestion {
  ErrorKind kind;
  const Settings& settings;
  const ForwardTensors& tensors;
  const at::Tensor& grad_output;  // Undefined if only the output is asked about.
  at::Tensor addend{};            // See BackwardTensors.
};

// The sizes of a tensor in `role`, after the given leading ones.
inline at::DimVector sizes_of(const Problem& problem, Role role, at::IntArrayRef leading) {
  at::DimVector sizes(leading);
  for (const Axis& axis : problem.axes()) sizes.push_back(axis.length(role));
  return sizes;
}

}  // namespace halfwave
