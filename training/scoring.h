// Judges logits against labels, and convolutions against float64.
#pragma once

#include <ATen/core/Tensor.h>
#include <halfwave/options.h>

#include "training/measures.h"

namespace halfwave::training {

/// The mean cross-entropy against smoothed labels. It never waits for the device.
at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& labels, double smoothing);

/// A prediction that is not finite counts as wrong.
Scores score(const at::Tensor& logits, const at::Tensor& labels);

/// The operands that one layer met in a training step.
struct LayerSample {
  at::Tensor input;
  at::Tensor weight;
  at::Tensor grad_output;
  ConvFuncOptions options;
};

/// Runs the sample forward and backward as its options say, and again in float64.
LayerError measure_error(const LayerSample& sample, bool autocast);

}  // namespace halfwave::training
