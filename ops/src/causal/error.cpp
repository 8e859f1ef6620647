// The error bounds of causal sums. docs/internals/numerics.md derives them.
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/fft_rfft.h>

#include <cmath>

#include "ops/src/causal/sum.h"
#include "ops/src/error/factors.h"
#include "ops/src/error/norms.h"
#include "ops/src/formats.h"

namespace halfwave::causal {
namespace {

// Of three transforms of up to so many points and a sum of so many products, with what lies under
// the noise set to zero.
double transforms_error(const Plan& plan, double points, double terms) {
  const Format transform = plan.transform == Scalar::kFp64 ? kFp64 : kFp32;
  return std::expm1((27 * std::log2(points) + 3 * terms + 16) * transform.unit_roundoff());
}

// Of rounding three spectra of so many points to a named precision.
double narrowing_error(const Plan& plan, double points) {
  const Format format = plan.spectra;
  if (format == (plan.transform == Scalar::kFp64 ? kFp64 : kFp32)) return 0;
  const double step =
      std::ldexp(format.smallest_subnormal(), 1 - std::min(format.max_exponent(), 101));
  return std::expm1(3 * (format.unit_roundoff() + std::sqrt(2 * points) * step));
}

// The sum over a level's partitions of their spectra's peaks.
at::Tensor spectral_gain(const at::Tensor& taps, int64_t size, int64_t end) {
  const at::Tensor own = in_float64(taps).slice(-1, size, end);
  const at::Tensor padded = at::constant_pad_nd(own, {size, 2 * size - own.size(-1) % size});
  // The chunks' frequencies are among these.
  return at::fft_rfft(padded.unfold(-1, 2 * size, size), 4 * size).abs().amax(-1).sum(-1);
}

Format sums_format(const at::Tensor& source) {
  return source.scalar_type() == at::kDouble ? kFp64 : kFp32;
}

}  // namespace

at::Tensor sum_error(const Plan& plan, const at::Tensor& source, const at::Tensor& taps,
                     int64_t direct_taps, int64_t addends) {
  const Format sums = sums_format(source);
  const auto count = static_cast<int>(taps.size(-1));
  const at::Tensor magnitudes = in_float64(taps).abs();
  const at::Tensor l1 = magnitudes.sum(-1);
  // A tensor core's 2.5 for each term, and a little for the lesser parts.
  direct_taps = std::min<int64_t>(direct_taps, count);
  const double at_once = real(std::min<int64_t>(direct_taps, plan.terms_at_once));
  const double direct = (plan.on_gpu ? 2.6 : 1) * (at_once + 8) +
                        3 * real(direct_taps) / lesser(plan.terms_at_once, kTermsAtOnce);
  at::Tensor gain =
      magnitudes.slice(-1, 0, direct_taps)
          .sum(-1)
          .mul(std::expm1(direct * sums.unit_roundoff()))
          .add(l1, std::expm1(real(plan.levels + addends + 2) * sums.unit_roundoff()));
  if (plan.levels > 0) {
    const double partitions =
        std::min(count / 128.0, std::max<double>(kMostPartitions, count / 4096.0)) + 1;
    // This holds for any levels, and for a stream's two plans together.
    gain =
        gain.add(l2_norms(taps), 7 * std::sqrt(count) * transforms_error(plan, count, partitions));
  }
  for (int i = 0; i < plan.levels; ++i) {
    const int size = 1 << plan.log_sizes[i];
    if (const double error = narrowing_error(plan, size); error > 0)
      gain = gain.add(spectral_gain(taps, size, plan.end(i, count)), error);
  }
  const double underflow = count * (1 + count * 0x1p-17) * sums.smallest_normal();
  const at::Tensor error = l2_norms(source)
                               .mul(gain.add(underflow))
                               .add(l1.add(1), underflow * std::sqrt(source.size(-1) + count));
  // Terms that cancel in the end can overflow on the way.
  const at::Tensor peak = in_float64(source).abs().amax(-1).add(1).mul(l1);
  return unless_overflowing(
      error, peak.mul(real(plan.levels > 0 ? Level::kHeadroom * addends : addends)).add(error),
      sums);
}

at::Tensor gradient_error(const Plan& plan, const at::Tensor& source, const at::Tensor& gradient,
                          int64_t taps, int64_t sequences) {
  const Format sums = sums_format(source);
  const double points = real(taps + 256);
  const double terms = real(source.size(0) * (source.size(2) / 128 + sequences + 2));
  const double relative = transforms_error(plan, points, terms) + narrowing_error(plan, points) +
                          64 * sums.unit_roundoff();
  const at::Tensor of_source = l2_norms(source);
  const at::Tensor of_gradient = l2_norms(gradient);
  const at::Tensor size = of_source.mul(of_gradient).sum(0).mul(2 * std::sqrt(2 * points));
  const at::Tensor underflow =
      of_source.add(of_gradient).add(1).sum(0).mul(terms * points * sums.smallest_normal());
  return unless_overflowing(size.mul(relative).add(underflow), size.add(of_source.amax(0), points),
                            sums);
}

}  // namespace halfwave::causal
