#include "kernels/plan/cost.h"

#include <algorithm>

#include "kernels/plan/arithmetic.h"

namespace halfwave {
namespace {

struct Rates {
  double call_seconds;
  double bytes;           // A second, read and written.
  double depthwise_taps;  // Multiply-adds a second, in direct convolution.
  double dense_taps;
  double complex_products;  // A second, in the vendor engine's sum over channels.
};

constexpr Rates kHostRates{5e-6, 1e10, 1e10, 4e10, 3e9};
constexpr Rates kGpuRates{6e-6, 3e12, 5e12, 2e14, 2e12};

constexpr double kVendorCalls = 30;
constexpr double kVendorTrips = 16;  // Reads and writes of a spectrum, for each channel.

}  // namespace

double least_fft_seconds(const Problem& problem, const Device& device) {
  constexpr double kLeastTrips = 1.4;  // Times as long as a copy.
  const Rates& rates = device.gpu ? kGpuRates : kHostRates;
  const auto samples = [&](Role role, int64_t channels) {
    return static_cast<double>(problem.batch * problem.groups * channels) *
           static_cast<double>(problem.plane_size(role));
  };
  const double moved =
      samples(Role::kInput, problem.group_inputs) + samples(Role::kOutput, problem.group_outputs);
  return rates.call_seconds + kLeastTrips * moved * problem.dtype.bytes() / rates.bytes;
}

double estimated_seconds(const Problem& problem, const Plan& plan, const Device& device) {
  const Rates& rates = device.gpu ? kGpuRates : kHostRates;
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double filters = real(problem.groups * problem.group_inputs * problem.group_outputs);
  const double pairs = real(problem.batch) * filters;
  const double points = real(point_count(plan.axes));

  if (plan.engine == Engine::kDirect) {
    // Dense layers reach the matrix units' rate only with many channels.
    const double fill = std::min(1.0, real(problem.group_inputs * problem.group_outputs) / 4096);
    const double rate = std::max(rates.depthwise_taps, fill * rates.dense_taps);
    return rates.call_seconds + pairs * real(problem.plane_size(Role::kOutput)) *
                                    real(problem.plane_size(Role::kTaps)) / rate;
  }
  if (plan.runs_line_kernels())
    return (plan.line->staged() ? 3 : 1) * rates.call_seconds + line_seconds(problem, *plan.line);
  if (plan.engine == Engine::kFused) return plan.tilings->pass_seconds;
  // Each piece of a group's filters transforms the input anew.
  const int64_t pieces = divide_up(problem.group_outputs, std::max<int64_t>(plan.output_chunk, 1));
  const double channels = real(problem.batch * problem.groups *
                               (pieces * problem.group_inputs + problem.group_outputs));
  return kVendorCalls * rates.call_seconds +
         (channels + filters) * points * plan.sums.bytes() * kVendorTrips / rates.bytes +
         pairs * points / 2 / rates.complex_products;
}

}  // namespace halfwave
