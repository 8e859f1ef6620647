// The error of the fused, vendor and simulated engines, in the notation of
// docs/internals/numerics.md.
#include <ATen/ops/einsum.h>

#include <bit>
#include <cmath>

#include "kernels/core/planning/chunks.h"
#include "ops/src/error/factors.h"
#include "ops/src/error/norms.h"
#include "ops/src/error/sums.h"

namespace halfwave {
namespace {

// Every channel's value becomes its group's sum.
at::Tensor pooled(const at::Tensor& norms, at::IntArrayRef dims) {
  return norms.sum(dims, /*keepdim=*/true).expand_as(norms);
}

// The error of one result.
class Model {
 public:
  Model(ErrorKind kind, const Job& job, const Tilings& tilings, Role result)
      : kind_(kind),
        result_(result),
        tiles_(job, tilings.making(result)),
        // The channels of a group share a scale, as do the planes of a volume's tile, and what is
        // far below it underflows the sums.
        floor_(job.sums().smallest_normal() * covered_points(tiles_.job())) {}

  [[nodiscard]] Magnitudes measured(const at::Tensor& tensor, Role role) const {
    return measure(tiles_, tensor, role);
  }

  // The output, from the input; or the input's gradient, from the output's.
  [[nodiscard]] at::Tensor filtered(const Magnitudes& signal, const Magnitudes& taps) const {
    const FftJob& job = tiles_.job();
    const Role from = result_ == Role::kOutput ? Role::kInput : Role::kOutput;
    const RelativeError alpha = fft_error(tiles_, from, result_);
    const RelativeError beta = ifft_error(tiles_, result_);
    const RelativeError rho = product_error(tiles_, signal.l2.size(2) * depth_taps(job), result_);
    const RelativeError delta = taps_error(tiles_, result_);
    const at::Tensor product = at::einsum("bgjf,gijf->bgif", {signal.spectrum, taps.spectrum});
    const at::Tensor uncropped =
        plane_norms(product.flatten(1, 2)).div(std::sqrt(covered_points(job)));

    if (kind_ == ErrorKind::kEstimate) {
      return over_tiles(tiles_, in_quadrature(over_channels, signal.l2, taps.l2)
                                    .mul(std::sqrt(alpha.variance + delta.variance + rho.variance))
                                    .hypot(uncropped.mul(std::sqrt(beta.variance))));
    }

    const at::Tensor peak_error = taps.l1.mul(delta.bound);
    // No less than the sum, over a volume's planes of taps, of the peaks of their spectra.
    const at::Tensor moduli = (depth_taps(job) > 1 ? taps.l1 : taps.peak).add(peak_error);
    const at::Tensor growth =
        taps.peak.mul(alpha.bound).add(peak_error.add(moduli, rho.bound), 1 + alpha.bound);
    const at::Tensor spectrum_error =
        over_channels(signal.l2, growth)
            .add(over_channels(pooled(signal.l2, 2), pooled(taps.l1, {1, 2})), floor_);
    // The fused kernel scales the product by the filter's peak, and not by the product's own. It
    // leaves room for the sum along a volume's depth too.
    const auto room = static_cast<double>(std::bit_ceil<uint64_t>(depth_taps(job)));
    const double unscaled =
        job.engine == Engine::kFused ? 8 * room * underflow_error(job) * (1 + beta.bound) : 0;
    at::Tensor underflow = over_channels(signal.l2, taps.peak.add(peak_error)).mul(unscaled);
    if (job.runs_passes()) {
      // They scale it by the filter's L1 norm, with room for the sum over channels.
      int roundings = 1;
      for (const AxisPlan& axis : job.fft_sizes) roundings += axis.stages;
      underflow = over_channels(signal.l2, taps.l1)
                      .mul(4 * roundings * real(signal.l2.size(2)) * underflow_error(job) *
                           (1 + beta.bound));
    }
    const double gain = ifft_gain(job.problem, result_);
    at::Tensor error = over_tiles(tiles_, spectrum_error.add(underflow).mul(gain).add(
                                              uncropped.add(spectrum_error), beta.bound));
    if (result_ == Role::kOutput || !tiles_.pads()) return error;
    return after_folding(tiles_, error, over_tiles(tiles_, uncropped).mul(gain));
  }

  [[nodiscard]] at::Tensor weight_gradient(const Magnitudes& x, const Magnitudes& dy) const {
    const FftJob& job = tiles_.job();
    const int64_t terms =
        job.problem.batch * (job.sums_along_depth() ? job.problem.axes()[0].outputs() : 1);
    const RelativeError alpha_x = fft_error(tiles_, Role::kInput, Role::kTaps);
    const RelativeError alpha_dy = fft_error(tiles_, Role::kOutput, Role::kTaps);
    const RelativeError rho = product_error(tiles_, terms, Role::kTaps);
    const RelativeError delta = taps_error(tiles_, Role::kTaps);
    const auto taps = static_cast<double>(job.problem.plane_size(Role::kTaps));

    if (kind_ == ErrorKind::kEstimate) {
      const double variance = alpha_x.variance + alpha_dy.variance + rho.variance + delta.variance;
      return in_quadrature(over_items, x.l2, dy.l2).mul(std::sqrt(variance));
    }

    // The most that correlating with a plane, and keeping only the taps, can amplify an error.
    const auto gain = [&](const Magnitudes& plane) {
      return plane.peak.minimum(plane.l2.mul(std::sqrt(taps)));
    };
    const double each_tap =
        alpha_x.bound * alpha_dy.bound + (1 + alpha_x.bound) * (1 + alpha_dy.bound) *
                                             (rho.bound + delta.bound + rho.bound * delta.bound);
    return over_items(x.l2, gain(dy))
        .mul(alpha_x.bound)
        .add(over_items(gain(x), dy.l2), alpha_dy.bound)
        .add(over_items(x.l2, dy.l2), each_tap * std::sqrt(taps))
        .add(over_items(pooled(x.l2, 2), pooled(dy.l2, 2)), floor_ * static_cast<double>(terms))
        // Blocks that share a channel store their parts unscaled.
        .add(std::sqrt(taps) * static_cast<double>(terms) *
             job.unscaled_format().smallest_subnormal());
  }

 private:
  ErrorKind kind_;
  Role result_;
  Tiles tiles_;
  double floor_;
};

}  // namespace

ErrorNorms fft_error(const Job& job, const Tilings& tilings, const ErrorQuestion& question) {
  const auto& [kind, settings, tensors, grad_output, addend] = question;
  const Model forward(kind, job, tilings, Role::kOutput);
  Magnitudes x = forward.measured(tensors.input, Role::kInput);
  Magnitudes w = forward.measured(tensors.weight, Role::kTaps);
  ErrorNorms norms;
  norms.output = forward.filtered(x, {w.l1, w.l2, w.spectrum.conj_physical(), w.peak});
  if (!grad_output.defined()) return norms;

  // Each result has its own tiles, if there are any.
  const bool tiled = !tilings.uncut();
  const Model backward(kind, job, tilings, Role::kInput);
  Magnitudes dy = backward.measured(grad_output, Role::kOutput);
  if (tiled) w = backward.measured(tensors.weight, Role::kTaps);
  norms.grad_input = backward.filtered(dy, {w.l1.transpose(1, 2), w.l2.transpose(1, 2),
                                            w.spectrum.transpose(1, 2), w.peak.transpose(1, 2)});

  const Model taps(kind, job, tilings, Role::kTaps);
  if (tiled) {
    x = taps.measured(tensors.input, Role::kInput);
    dy = taps.measured(grad_output, Role::kOutput);
  }
  norms.grad_weight = taps.weight_gradient(x, dy);
  return norms;
}

}  // namespace halfwave
