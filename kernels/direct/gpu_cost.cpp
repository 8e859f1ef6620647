// The estimated time of torch's own convolution on a GPU.
#include "kernels/direct/plan.h"

#include <algorithm>
#include <cmath>

#include "kernels/core/arithmetic.h"
#include "kernels/direct/gpu_weights.h"

namespace halfwave {
namespace {

constexpr double kLaunchSeconds = 6e-6;
constexpr double kBytesASecond = 2e12;

class Sizes {
 public:
  Sizes(const Problem& problem, const Device& device, bool tf32)
      : problem_(problem), device_(device), tensor_cores_(problem.dtype.bytes() == 2 || tf32) {}

  [[nodiscard]] std::vector<double> features() const {
    return direct_features(problem_,
                           {.slow_arithmetic = !tensor_cores_, .specialised = has_own_kernel()});
  }

  [[nodiscard]] std::array<double, DirectTraits::kTerms> terms(Role made) const {
    const double groups = real(problem_.groups);
    const double inputs = real(problem_.group_inputs);
    const double outputs = real(problem_.group_outputs);
    const double values = real(problem_.batch) * inputs * real(problem_.plane_size(Role::kInput)) +
                          outputs * (pixels_ + inputs * taps_);
    const double traffic =
        groups * values * problem_.dtype.bytes() / (kBytesASecond * device_.memory_speed());
    const double products =
        groups * pixels_ * taps_ * (problem_.dtype == kFp64 ? device_.fp64_slowdown : 1);
    if (direct_family(problem_) != DirectTraits::kDense) {
      // Each input's gradient visits all the taps, though a stride leaves most of them no output.
      const double visits = made == Role::kInput ? filter_.strides : made == Role::kTaps ? 2 : 1;
      const double rate = has_own_kernel() ? 8e12 : problem_.channels_last ? 5e11 : 1.5e12;
      const double chain =
          made == Role::kTaps ? 1e-9 * pixels_ / real(problem_.batch) : 3e-8 * taps_;
      return {kLaunchSeconds, traffic,
              products * outputs * visits / (rate * device_.scalar_speed()), chain};
    }
    // An implicit matrix product, with its channels padded to whole tiles.
    const int64_t summed = made == Role::kInput ? problem_.group_outputs : problem_.group_inputs;
    const int64_t across = made == Role::kInput ? problem_.group_inputs : problem_.group_outputs;
    const double rate = tensor_cores_ ? 4e14 * device_.tensor_speed() / problem_.dtype.bytes()
                                      : 2e13 * device_.scalar_speed();
    const double chain =
        made == Role::kTaps ? 1e-7 * std::sqrt(pixels_) : 4e-9 * taps_ * real(round_up(summed, 32));
    return {kLaunchSeconds, traffic,
            products * real(round_up(summed, 8)) * real(round_up(across, 32)) / rate, chain};
  }

 private:
  // cuDNN has quick kernels for the common depthwise filters. Of contiguous tensors, torch gives it
  // only those in fp16.
  [[nodiscard]] bool has_own_kernel() const {
    const bool square = problem_.rank == 2 && taps_ == real(filter_.longest * filter_.longest);
    if (!problem_.depthwise() || filter_.dilated || filter_.longest % 2 == 0 || filter_.longest > 7)
      return false;
    if (problem_.channels_last) return square && filter_.steepest <= 2;
    return problem_.dtype == kFp16 && filter_.steepest == 1 &&
           (square ? filter_.longest <= 5 : problem_.rank == 1);
  }

  const Problem& problem_;
  const Device& device_;
  bool tensor_cores_;
  double taps_ = real(problem_.plane_size(Role::kTaps));
  double pixels_ = real(problem_.batch) * real(problem_.plane_size(Role::kOutput));
  FilterSummary filter_ = summarise_filter(problem_);
};

// torch makes a padded copy for any padding but equal zeros at both ends.
double padding_seconds(const Problem& problem, const Device& device) {
  if (std::ranges::all_of(problem.axes(), [](const Axis& axis) {
        return axis.before == axis.after && !axis.repeats_samples();
      })) {
    return 0;
  }
  double bytes =
      real(problem.batch * problem.groups * problem.group_inputs) * problem.dtype.bytes();
  for (const Axis& axis : problem.axes()) bytes *= real(axis.padded());
  return kLaunchSeconds + 3 * bytes / (kBytesASecond * device.memory_speed());
}

// The model is fitted to narrower types. cuDNN has no quick kernel for the input's gradient in
// fp64.
double fp64_factor(const DirectTraits& traits, Role made) {
  if (traits.family != DirectTraits::kDense) return 0.6;
  return made == Role::kInput ? 10 : 1.8;
}

}  // namespace

DirectTraits gpu_direct_traits(const Job& job) {
  const Sizes sizes(job.problem, job.device, job.request.tf32);
  return {direct_family(job.problem),
          sizes.features(),
          {sizes.terms(Role::kOutput), sizes.terms(Role::kInput), sizes.terms(Role::kTaps)}};
}

PerResult<double> gpu_direct_seconds(const Job& job) {
  if (job.problem.empty()) return {};
  const DirectTraits traits = gpu_direct_traits(job);
  PerResult<double> seconds =
      modelled_seconds(traits, kGpuDirectHidden[traits.family], kGpuDirectFactors[traits.family]);
  for (const Role made : kResults) {
    if (job.problem.dtype == kFp64) seconds[made] *= fp64_factor(traits, made);
    seconds[made] += padding_seconds(job.problem, job.device);
  }
  return seconds;
}

}  // namespace halfwave
