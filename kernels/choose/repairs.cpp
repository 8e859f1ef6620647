// The constants are an H200's.
#include "kernels/choose/repairs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/repair/launch.h"
#include "kernels/toeplitz/plan.h"

namespace halfwave::on_gpu {
namespace {

double terms_of_a_block(const RepairLaunch& launch) {
  return real(launch.arguments.sum.terms()) / launch.shape.cluster;
}

// In 16 bits, nearly every part of a thin block is flagged in some item and channel.
double dense_edge_seconds(const Job& job, RepairLaunch launch) {
  constexpr double kScanSeconds = 1e-5;
  constexpr double kPartSeconds = 1.2e-5;
  constexpr double kAloneTermSeconds = 6e-9;
  auto& [shape, arguments] = launch;
  arguments.edges = ThinEdges(arguments.sum);  // One item's take as long.
  const int64_t parts = arguments.thin_parts();
  if (parts == 0) return 0;
  if (!shape.shares) return terms_of_a_block(launch) * kAloneTermSeconds;
  // With channels last, each term of a step is in a cache line of its own.
  const double term_seconds = job.problem.channels_last ? 5.5e-8 : 3.7e-8;
  return kScanSeconds + real(divide_up(parts, arguments.grid)) *
                            (kPartSeconds + terms_of_a_block(launch) * term_seconds);
}

// Where stride and dilation share a factor, a corner of the input's gradient may have a single
// sample that is not zero. Among many planes one such is flagged, in any precision.
double corner_seconds(const Problem& problem, const RepairLaunch& launch) {
  constexpr double kFlagged = 0.02;
  constexpr double kTermSeconds = 6.5e-7;
  const auto is_sparse = [](const Axis& axis) {
    const int64_t gap = std::gcd(axis.stride, axis.dilation);
    return gap > 1 && (axis.size - 1) % Blocks::kSide < gap;
  };
  if (problem.rank == 1 || !std::ranges::all_of(problem.axes().last(2), is_sparse)) return 0;
  return std::min(kFlagged * real(problem.batch * problem.groups * problem.group_inputs), 1.0) *
         terms_of_a_block(launch) * kTermSeconds;
}

// A depthwise layer's thin blocks are mostly repaired in tiles of 16 x 16.
double depthwise_edge_seconds(const Problem& problem, Role made) {
  constexpr std::array<double, 3> kFlagged{0, 0.8, 0.12};  // By the rows or columns that are left.
  constexpr double kTapSeconds = 4e-12;
  constexpr double kTileTaps = 400;  // What a tile takes beside its sums.
  if (problem.rank != 2) return 0;
  const auto left = [&](int axis) {
    return (problem.axes()[axis].length(made) - 1) % Blocks::kSide + 1;
  };
  const int64_t corner = left(0) * left(1);
  double tiles = corner <= 8                           ? 0.8
                 : corner <= 12                        ? 0.5
                 : corner <= ThinEdges::kMostPositions ? 0.08
                                                       : 0;
  for (const int axis : {0, 1}) {
    if (left(axis) < std::ssize(kFlagged))
      tiles += kFlagged[left(axis)] * real((problem.axes()[1 - axis].length(made) - 1) / 16);
  }
  const bool has_gaps = made == Role::kInput && problem.axes()[1].stride > 1;
  return (has_gaps ? 2 : 1) * tiles * real(problem.batch * problem.groups) *
         (kTileTaps + real(problem.plane_size(Role::kTaps))) * kTapSeconds;
}

// Among many short filters, one's gradient is small by chance.
double short_filter_seconds(const Job& job, const RepairLaunch& launch) {
  const Problem& problem = job.problem;
  constexpr double kScanSeconds = 1e-5;
  const bool slides = launch.shape.slides;
  // The Toeplitz kernels take no time over it.
  if (slides && toeplitz::unsupported_reason(problem, job.device).empty()) return 0;
  // The lower tail of a chi-squared variable, with a degree of freedom for each tap.
  const double taps = real(problem.plane_size(Role::kTaps));
  const double flagged =
      taps > 32 ? 0 : std::pow(0.04 * std::max(taps, 8.0), taps / 2) / std::tgamma(taps / 2 + 1);
  const double filters = real(problem.groups * problem.group_inputs * problem.group_outputs);
  const double term_seconds = (slides ? 4.5e-9 : 2e-8) / (launch.shape.cluster > 1 ? 2 : 1);
  return std::min(flagged * filters, 1.0) *
         (kScanSeconds + terms_of_a_block(launch) * term_seconds);
}

}  // namespace

double usual_repair_seconds(const Job& job, Role made) {
  const Problem& problem = job.problem;
  // A sum counts in 32 bits.
  if (std::max({problem.batch, problem.groups, problem.group_inputs, problem.group_outputs,
                problem.plane_size(Role::kInput), problem.plane_size(Role::kTaps),
                problem.plane_size(Role::kOutput)}) > 1 << 30)
    return 0;
  const RepairLaunch launch = repair_launch(direct_sum(problem, made, {}), job.device);
  const bool is_noisy = is_16_bit(job.precision);
  const double clock = job.device.clock_speed();
  if (made == Role::kTaps) return is_noisy ? short_filter_seconds(job, launch) / clock : 0;
  if (problem.depthwise())
    return is_noisy ? depthwise_edge_seconds(problem, made) / job.device.scalar_speed() : 0;
  return ((is_noisy ? dense_edge_seconds(job, launch) : 0) +
          (made == Role::kInput ? corner_seconds(problem, launch) : 0)) /
         clock;
}

}  // namespace halfwave::on_gpu
