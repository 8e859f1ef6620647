#include "kernels/choose/cost.h"

#include <algorithm>

#include "kernels/core/arithmetic.h"

namespace halfwave {
namespace {

struct Rates {
  double call_seconds;
  double bytes;  // A second, read and written.
  // In the vendor engine's sum over channels.
  double complex_products;  // A second.
  double matrix_seconds;    // For each frequency's matrix, however small.
};

constexpr Rates kHostRates{5e-6, 1e10, 3e9, 0};
constexpr Rates kGpuRates{6e-6, 3e12, 7e11, 2.5e-9};

constexpr double kVendorCalls = 14;  // For each transform of a chunk of a tensor.
constexpr double kVendorTrips = 14;  // Reads and writes of a spectrum, for each channel.

}  // namespace

double least_fft_seconds(const Task& task) {
  constexpr double kLeastTrips = 1.4;  // Times as long as a copy.
  const Problem& problem = task.problem;
  const Rates& rates = task.device.gpu ? kGpuRates : kHostRates;
  const auto samples = [&](Role role, int64_t channels) {
    return real(problem.batch * problem.groups * channels) * real(problem.plane_size(role));
  };
  const double moved =
      samples(Role::kInput, problem.group_inputs) + samples(Role::kOutput, problem.group_outputs);
  return rates.call_seconds +
         kLeastTrips * moved * problem.dtype.bytes() / rates.bytes / task.request.threads;
}

PerResult<double> lines_seconds(const Problem& problem, const LinePlan& line) {
  const double seconds =
      (line.staged() ? 3 : 1) * kGpuRates.call_seconds + line_seconds(problem, line);
  return {seconds, seconds, seconds};
}

PlaneLaunch launch_making(const Problem& problem, const Plan& plan, const Device& device,
                          Role made) {
  const PlanePass pass{made != Role::kOutput, made != Role::kTaps, made == Role::kTaps, false};
  return plan_plane({problem, plan.precision, pass, device}, plan.tilings.value().making(made))
      .value();
}

PerResult<double> planes_seconds(const Problem& problem, const Plan& plan, const Device& device) {
  PerResult<double> seconds;
  if (problem.empty()) return seconds;
  for (const Role made : kResults)
    seconds[made] = launch_making(problem, plan, device, made).seconds;
  return seconds;
}

PerResult<double> vendor_seconds(const Task& task, const Plan& plan) {
  const Problem& problem = task.problem;
  const Rates& rates = task.device.gpu ? kGpuRates : kHostRates;
  const double filters = real(problem.groups * problem.group_inputs * problem.group_outputs);
  const double pairs = real(problem.batch) * filters;
  const double points = real(point_count(plan.axes));
  // Each chunk of a group's filters transforms the input anew.
  const int64_t chunks = divide_up(problem.group_outputs, std::max<int64_t>(plan.output_chunk, 1));
  const double channels = real(problem.batch * problem.groups *
                               (chunks * problem.group_inputs + problem.group_outputs));
  const auto count_of = [](int64_t count, int64_t chunk) {
    return real(divide_up(count, std::max<int64_t>(chunk, 1)));
  };
  const double passes = count_of(problem.batch, plan.batch_chunk);
  const double matrices = problem.group_inputs > 1 ? real(chunks * problem.groups) * passes : 0;
  const double work =
      (channels + filters) * points * plan.sums.bytes() * kVendorTrips / rates.bytes +
      points / 2 * (pairs / rates.complex_products + matrices * rates.matrix_seconds);
  const double calls = kVendorCalls * rates.call_seconds * real(chunks) *
                       count_of(problem.groups, plan.group_chunk) * (1 + 2 * passes);
  // A GPU takes half as long over a small call as the host does, and they work at the same time.
  const double seconds =
      task.device.gpu ? std::max(calls, calls / 2 + work) : calls + work / task.request.threads;
  return {seconds, seconds, seconds};
}

}  // namespace halfwave
