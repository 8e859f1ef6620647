// Direct convolution as a family. Its time is a model's: docs/internals/choosing.md.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/core/planning/describe.h"

namespace halfwave {

// What the model knows of a problem. `scripts/bench fit` reads these too.
struct DirectTraits {
  // Each has kernels of its own in torch, and so a network of its own here.
  enum Family : std::uint8_t { kDepthwise, kDepthwiseChannelsLast, kDense };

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

inline constexpr int kFittedLanes = 8;

// The terms are the call, the changes of layout, the arithmetic, and the unfolding.
DirectTraits cpu_direct_traits(const Job& job);
PerResult<double> cpu_direct_seconds(const Job& job);

// The terms are the launch, the traffic, the arithmetic, and one thread's chain of sums.
DirectTraits gpu_direct_traits(const Job& job);
PerResult<double> gpu_direct_seconds(const Job& job);

namespace direct {

// The family that is torch's own convolution. It has nothing to plan, and only a cost.
struct Plan {};

inline Supported<Plan> plan(const Job& job) {
  if (job.precision != job.problem.dtype) return "it computes in the tensors' own precision";
  return Plan{};
}

inline PerResult<double> cost(Job job, const Plan& /*plan*/) {
  if (job.device.gpu) return gpu_direct_seconds(job);
  // torch has vectors where we use none.
  job.device.vector_lanes = std::max(job.device.vector_lanes, 4);
  return cpu_direct_seconds(job);
}

inline void describe(std::ostream& /*text*/, const Job& /*job*/, const Plan& /*plan*/,
                     Role /*made*/) {}
inline int64_t workspace(const Job& /*job*/, const Plan& /*plan*/) { return 0; }
inline AxisPlans fft_sizes(const Plan& /*plan*/, Role /*made*/) { return {}; }

}  // namespace direct
}  // namespace halfwave
