#pragma once

#include "kernels/choose/choice.h"

namespace halfwave {

inline Axis same_axis(int64_t size, int64_t taps) {
  return {.size = size, .taps = taps, .before = (taps - 1) / 2, .after = taps / 2};
}

inline Problem depthwise_planes(int64_t batch, int64_t channels, Axis down, Axis across,
                                Format dtype = kBf16) {
  return {
      .batch = batch, .groups = channels, .rank = 2, .all_axes = {down, across}, .dtype = dtype};
}

inline Problem depthwise_volumes(int64_t batch, int64_t channels, Axis deep, Axis down, Axis across,
                                 Format dtype = kBf16) {
  return {.batch = batch,
          .groups = channels,
          .rank = 3,
          .all_axes = {deep, down, across},
          .dtype = dtype};
}

inline Plan plan_for(const Problem& problem, std::string_view precision, std::string_view algorithm,
                     const Device& device = kH200, Role made = Role::kOutput) {
  const Candidates candidates =
      find_candidates(problem, parse_request(precision, algorithm), device);
  return candidates.plans[choose_by_estimate(candidates, made).winner];
}

}  // namespace halfwave
