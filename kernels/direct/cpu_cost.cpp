// The estimated time of torch's own convolution on a CPU.
// oneDNN either has a vector kernel for a pass, or unfolds the input for a matrix product, which is
// up to 30 times as slow. The rules and times here are fitted to 2300 timings of torch 2.11 on a
// Sapphire Rapids Xeon. Half are within a factor of 1.5, and most of the rest are slower than
// estimated. With AVX2, a fitted network corrects them.
#include "kernels/direct/plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/core/arithmetic.h"
#include "kernels/direct/cpu_weights.h"

namespace halfwave {
namespace {

// Nanoseconds on one core.
constexpr double kVectorProduct = 0.4;
constexpr double kDepthwiseVectorProduct = 0.5;
constexpr double kMatrixUnitProduct = 0.14;
constexpr double kUnfoldedValue = 1.1;
constexpr double kEmulatedProduct = 0.5;  // Of 16-bit values, with no such instruction.
constexpr double kHalfGradientProduct = 8.6;
constexpr double kReorderedValue = 0.8;  // To and from oneDNN's own layout.
constexpr double kChannelsLastValue = 0.25;
constexpr double kReorderedTap = 1.2;

constexpr double kCallSeconds = 2e-5;
constexpr double kThreadExponent = 0.83;

// What torch's convolution is given. The rest is padded beforehand.
int64_t own_padding(const Axis& axis) {
  return axis.repeats_samples() ? 0 : std::min(axis.before, axis.after);
}

// The share of the products that meet no padding, which a vector kernel skips.
double live_share(const Problem& problem) {
  double share = 1;
  for (const Axis& axis : problem.axes()) {
    const double padding = real(own_padding(axis));
    const double size = real(axis.padded()) - 2 * padding;
    share *= padding < size ? 1 - padding * padding / (size * real(axis.span()))
                            : size / real(axis.span());
  }
  return std::max(share, 0.01);
}

bool has_vector_kernel(const Problem& problem, int lanes, Role made) {
  const int64_t padding = own_padding(problem.axes().back());
  const bool dilated = summarise_filter(problem).dilated;
  const bool half = problem.dtype == kFp16;
  if (problem.depthwise() && problem.groups > 1) {
    if (made == Role::kOutput) {
      return padding <= (lanes == 16 ? 6 : 4) ||
             (!dilated && (problem.channels_last || problem.rank == 3 || half));
    }
    return !dilated && problem.rank < 3 &&
           (made == Role::kInput ? !half : problem.axes().back().taps <= 3);
  }
  if (made == Role::kInput || problem.dtype != kFp32) return true;
  if (made == Role::kOutput) return problem.channels_last || padding <= (lanes == 16 ? 28 : 4);
  return padding <= 6 && (!dilated || problem.groups == 1);
}

// torch keeps one small item with a small filter from oneDNN, and so saves most of the call's cost.
bool skips_onednn(const Problem& problem) {
  constexpr int64_t kMostValues = 20480;
  const auto axes = problem.axes();
  const bool small_filter =
      problem.rank == 1 || axes.back().taps <= 3 || axes[axes.size() - 2].taps <= 3;
  // It does not count a volume's last axis.
  const int64_t values = problem.group_inputs * problem.plane_size(Role::kInput) /
                         (problem.rank == 3 ? axes.back().size : 1);
  return problem.dtype == kFp32 && problem.groups == 1 && problem.batch == 1 && small_filter &&
         values <= kMostValues;
}

// Nanoseconds for each product.
struct Rates {
  double arithmetic;
  double unfolding = 0;
};

Rates rates_of(const Problem& problem, const Device& device, Role made) {
  const int lanes = device.vector_lanes;
  const double unfolding = kUnfoldedValue / real(problem.group_outputs);
  const bool sixteen = problem.dtype.bytes() == 2;
  // Without instructions for it, oneDNN serves only bf16, and only with AVX-512.
  const bool emulated =
      problem.dtype == kFp16 ? device.sixteen_bit_level < 2 : sixteen && lanes < 16;
  if (emulated) return {kEmulatedProduct, unfolding};
  if (problem.dtype == kFp16 && made == Role::kTaps) return {kHalfGradientProduct};

  const Rates unfolded{kVectorProduct * problem.dtype.bytes() / 4 / lanes, unfolding};
  if (problem.dtype == kFp64 || !has_vector_kernel(problem, lanes, made)) return unfolded;
  const bool depthwise = problem.depthwise() && problem.groups > 1;
  const int64_t width = depthwise              ? problem.groups
                        : made == Role::kInput ? problem.group_inputs
                                               : problem.group_outputs;
  const bool matrix_units = problem.dtype == kBf16 && device.sixteen_bit_level > 0;
  const double each = depthwise      ? kDepthwiseVectorProduct
                      : matrix_units ? kMatrixUnitProduct
                                     : kVectorProduct;
  const double vectors = each * live_share(problem) * real(divide_up(width, lanes)) / real(width);
  return vectors < unfolded.arithmetic + unfolded.unfolding ? Rates{vectors} : unfolded;
}

}  // namespace

DirectTraits cpu_direct_traits(const Job& job) {
  const auto& [problem, request, device, engine, precision] = job;
  const auto size = [&](Role role) { return real(job.problem.plane_size(role)); };
  const double inputs = real(problem.group_inputs);
  const double outputs = real(problem.group_outputs);
  const double taps = real(problem.groups) * inputs * outputs * size(Role::kTaps);
  const double products = real(problem.batch) * size(Role::kOutput) * taps;
  const double values = real(problem.batch * problem.groups) *
                        (inputs * size(Role::kInput) + outputs * size(Role::kOutput));
  const double moving = values * (problem.channels_last ? kChannelsLastValue : kReorderedValue) +
                        taps * kReorderedTap;
  const double shared = 1e-9 / std::pow(request.threads, kThreadExponent);

  PerResult<Rates> rates;
  for (const Role made : kResults) rates[made] = rates_of(problem, device, made);
  const auto in_vectors = [&](Role made) { return rates[made].unfolding == 0; };
  DirectTraits traits{direct_family(problem),
                      direct_features(problem, {.slow_arithmetic = problem.dtype == kFp16,
                                                .specialised = in_vectors(Role::kOutput)}),
                      {}};
  for (const Role made : {Role::kInput, Role::kTaps}) {
    traits.features.push_back(in_vectors(made) ? 1 : 0);
  }
  const double call = skips_onednn(problem) ? kCallSeconds / 4 : kCallSeconds;
  for (const Role made : kResults) {
    traits.terms[made] = {call, shared * moving, shared * products * rates[made].arithmetic,
                          shared * products * rates[made].unfolding};
  }
  return traits;
}

PerResult<double> cpu_direct_seconds(const Job& job) {
  if (job.problem.empty()) return {};
  const DirectTraits traits = cpu_direct_traits(job);
  if (job.device.vector_lanes == kFittedLanes && job.problem.dtype != kFp64) {
    return modelled_seconds(traits, kCpuDirectHidden[traits.family],
                            kCpuDirectFactors[traits.family]);
  }
  PerResult<double> seconds;
  for (const Role made : kResults) {
    seconds[made] = std::reduce(traits.terms[made].begin(), traits.terms[made].end());
  }
  return seconds;
}

}  // namespace halfwave
