// The fitted model of torch's own convolution, for any device. docs/auto.md describes it.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/choose/plan.h"

namespace halfwave {

// What the model knows of a problem. `scripts/bench fit` reads these too.
struct DirectTraits {
  // Each has kernels of its own in torch, and so a network of its own here.
  enum Family : std::uint8_t { kDepthwise, kDepthwisePixels, kDense };

  static constexpr int kTerms = 4;

  Family family;
  std::vector<double> features;                 // Each lies near 0 to 3.
  PerResult<std::array<double, kTerms>> terms;  // Nominal seconds, which add up to a pass.
};

DirectTraits::Family direct_family(const Problem& problem);

// What torch's choice of a kernel depends on, over all the axes.
struct FilterSummary {
  int64_t longest = 1;
  int64_t steepest = 1;
  double strides = 1;  // Their product.
  bool dilated = false;
};

FilterSummary summarise_filter(const Problem& problem);

// The two features that each device has its own rule for.
struct DirectKernel {
  bool slow_arithmetic;
  bool specialised;
};

std::vector<double> direct_features(const Problem& problem, DirectKernel kernel);

// The weights are those of the family's two layers. Each row ends with its bias.
PerResult<double> modelled_seconds(const DirectTraits& traits, std::span<const float> hidden,
                                   std::span<const float> factors);

}  // namespace halfwave
