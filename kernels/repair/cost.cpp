// What the repairs of ordinary data take in a dense layer. The constants are an H200's.
#include "kernels/repair/launch.h"

#include <algorithm>
#include <numeric>

namespace halfwave::on_gpu {
namespace {

double terms_of_a_block(const RepairLaunch& launch) {
  return real(launch.arguments.sum.terms()) / launch.shape.cluster;
}

// In 16 bits, nearly every part of a thin block is flagged in some item and channel.
double edge_seconds(const Job& job, RepairLaunch launch) {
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
    return gap > 1 && (axis.size - 1) % 8 < gap;
  };
  if (problem.rank == 1 || !std::ranges::all_of(problem.axes().last(2), is_sparse)) return 0;
  return std::min(kFlagged * real(problem.batch * problem.groups * problem.group_inputs), 1.0) *
         terms_of_a_block(launch) * kTermSeconds;
}

// Among thousands of short filters, one's gradient is small by chance.
double short_filter_seconds(const Problem& problem, const RepairLaunch& launch) {
  constexpr double kScanSeconds = 2e-5;
  constexpr double kTermSeconds = 4.5e-9;
  const bool likely = problem.plane_size(Role::kTaps) <= 16 &&
                      problem.groups * problem.group_inputs * problem.group_outputs >= 4096;
  return likely ? kScanSeconds + terms_of_a_block(launch) * kTermSeconds : 0;
}

}  // namespace

double dense_repair_seconds(const Job& job, Role made) {
  const Problem& problem = job.problem;
  // A sum counts in 32 bits, and the check refuses more.
  if (std::max({problem.batch, problem.groups, problem.group_inputs, problem.group_outputs}) >
      1 << 30)
    return 0;
  const RepairLaunch launch = repair_launch(direct_sum(problem, made, {}), job.device);
  const double of_noise = !is_16_bit(job.precision) ? 0
                          : made == Role::kTaps     ? short_filter_seconds(problem, launch)
                                                    : edge_seconds(job, launch);
  return (of_noise + (made == Role::kInput ? corner_seconds(problem, launch) : 0)) /
         job.device.clock_speed();
}

}  // namespace halfwave::on_gpu
