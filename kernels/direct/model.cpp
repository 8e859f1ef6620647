#include "kernels/direct/plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/core/arithmetic.h"

namespace halfwave {
namespace {

std::vector<double> layer(const std::vector<double>& inputs, std::span<const float> weights) {
  const size_t width = inputs.size() + 1;
  std::vector<double> outputs(weights.size() / width);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto row = weights.subspan(i * width, width);
    outputs[i] = std::inner_product(inputs.begin(), inputs.end(), row.begin(), double{row.back()});
  }
  return outputs;
}

}  // namespace

DirectTraits::Family direct_family(const Problem& problem) {
  if (problem.group_inputs > 1 || problem.groups == 1) return DirectTraits::kDense;
  return problem.channels_last ? DirectTraits::kDepthwiseChannelsLast : DirectTraits::kDepthwise;
}

FilterSummary summarise_filter(const Problem& problem) {
  FilterSummary filter;
  for (const Axis& axis : problem.axes()) {
    filter.longest = std::max(filter.longest, axis.taps);
    filter.steepest = std::max(filter.steepest, axis.stride);
    filter.strides *= real(axis.stride);
    filter.dilated = filter.dilated || (axis.dilation > 1);
  }
  return filter;
}

std::vector<double> direct_features(const Problem& problem, DirectKernel kernel) {
  const auto octaves = [](auto count, double unit) { return std::log2(count) / unit; };
  const auto flag = [](bool holds) { return holds ? 1.0 : 0.0; };
  const auto [longest, steepest, strides, dilated] = summarise_filter(problem);
  const int64_t taps = problem.plane_size(Role::kTaps);
  const int64_t packed = direct_family(problem) == DirectTraits::kDense ? 1 : problem.groups;
  const Axis& last = problem.axes().back();
  const double room = real(last.size) / real(last.taps);
  return {octaves(taps, 4),
          octaves(longest, 2),
          octaves(strides, 2),
          octaves(problem.group_inputs, 3),
          octaves(problem.group_outputs, 3),
          octaves(problem.groups, 3),
          octaves(problem.batch, 3),
          octaves(problem.batch, 5) + octaves(problem.plane_size(Role::kOutput), 5),
          octaves(std::clamp(room, 0.5, 8.0), 2),
          flag(dilated),
          flag(problem.channels_last),
          flag(problem.dtype.bytes() > 2),
          flag(kernel.slow_arithmetic),
          flag(problem.rank == 1),
          flag(problem.rank == 3),
          flag(problem.groups > 1),
          flag(kernel.specialised),
          flag(packed * problem.group_inputs % 8 != 0),
          flag(packed * problem.group_outputs % 8 != 0),
          flag(longest > 32),
          flag(taps > 32),
          flag(taps == 1),
          flag(steepest > 1),
          flag(steepest > 2)};
}

// A small network gives each term a factor. Its units saturate, so far from the shapes that it was
// fitted to, the estimate still grows as the terms do.
PerResult<double> modelled_seconds(const DirectTraits& traits, std::span<const float> hidden,
                                   std::span<const float> factors) {
  std::vector<double> units = layer(traits.features, hidden);
  for (double& unit : units) unit = std::tanh(unit);
  const std::vector<double> exponents = layer(units, factors);
  PerResult<double> seconds;
  size_t next = 0;
  for (const Role made : kResults) {
    for (const double term : traits.terms[made]) {
      seconds[made] += term * std::exp(exponents.at(next++));
    }
  }
  return seconds;
}

}  // namespace halfwave
