// The error of the fused, vendor and simulated engines, in the notation of docs/numerics.md.
#include <ATen/ops/einsum.h>

#include <cmath>

#include "ops/src/error/factors.h"
#include "ops/src/error/magnitudes.h"
#include "ops/src/error/models.h"

namespace halfwave {
namespace {

// [items, groups, j] with [groups, i, j] gives [items, groups * i].
at::Tensor over_channels(const at::Tensor& signal, const at::Tensor& filters) {
  return at::einsum("bgj,gij->bgi", {signal, filters}).flatten(1);
}

// [items, groups, in] with [items, groups, out] gives [groups * out, in].
at::Tensor over_items(const at::Tensor& input, const at::Tensor& gradient) {
  return at::einsum("bgi,bgo->goi", {input, gradient}).flatten(0, 1);
}

// The root of a sum of squared products, without squaring anything large.
template <class Sum>
at::Tensor in_quadrature(Sum sum, const at::Tensor& a, const at::Tensor& b) {
  const at::Tensor unit_a = a.nan_to_num(0, 0).max().clamp_min(kFp64.smallest_normal());
  const at::Tensor unit_b = b.nan_to_num(0, 0).max().clamp_min(kFp64.smallest_normal());
  return sum(a.div(unit_a).square(), b.div(unit_b).square()).sqrt().mul(unit_a.mul(unit_b));
}

// Every channel's value becomes its group's sum.
at::Tensor pooled(const at::Tensor& norms, at::IntArrayRef dims) {
  return norms.sum(dims, /*keepdim=*/true).expand_as(norms);
}

class Model {
 public:
  Model(ErrorKind kind, const Job& job)
      : kind_(kind),
        job_(job),
        points_(static_cast<double>(point_count(job.plan.axes))),
        // The channels of a group share a scale, and what is far below it underflows the sums.
        floor_(job.plan.sums.smallest_normal() * points_) {}

  // The output, from the input; or the input's gradient, from the output's.
  [[nodiscard]] at::Tensor filtered(const Magnitudes& signal, Role from, const Magnitudes& taps,
                                    Role to) const {
    const RelativeError alpha = analysis_error(job_, from, to);
    const RelativeError beta = synthesis_error(job_, to);
    const RelativeError rho = product_error(job_, signal.l2.size(2), to);
    const RelativeError delta = taps_error(job_, to);
    const at::Tensor product = at::einsum("bgjf,gijf->bgif", {signal.spectrum, taps.spectrum});
    const at::Tensor uncropped = plane_norms(product.flatten(1, 2)).div(std::sqrt(points_));

    if (kind_ == ErrorKind::kEstimate) {
      return in_quadrature(over_channels, signal.l2, taps.l2)
          .mul(std::sqrt(alpha.variance + delta.variance + rho.variance))
          .hypot(uncropped.mul(std::sqrt(beta.variance)));
    }

    const at::Tensor peak_error = taps.l1.mul(delta.bound);
    const double growth = alpha.bound + rho.bound + alpha.bound * rho.bound;
    const at::Tensor spectrum_error =
        over_channels(signal.l2, taps.peak.mul(growth).add(peak_error, 1 + growth))
            .add(over_channels(pooled(signal.l2, 2), pooled(taps.l1, {1, 2})), floor_);
    // The fused kernel scales the product by the filter's peak, and not by the product's own.
    const double unscaled =
        job_.plan.engine == Engine::kFused ? 8 * underflow_error(job_) * (1 + beta.bound) : 0;
    const at::Tensor underflow = over_channels(signal.l2, taps.peak.add(peak_error)).mul(unscaled);
    return spectrum_error.add(underflow)
        .mul(synthesis_gain(job_.problem, to))
        .add(uncropped.add(spectrum_error), beta.bound);
  }

  [[nodiscard]] at::Tensor weight_gradient(const Magnitudes& x, const Magnitudes& dy) const {
    const RelativeError alpha_x = analysis_error(job_, Role::kInput, Role::kTaps);
    const RelativeError alpha_dy = analysis_error(job_, Role::kOutput, Role::kTaps);
    const RelativeError rho = product_error(job_, job_.problem.batch, Role::kTaps);
    const RelativeError delta = taps_error(job_, Role::kTaps);
    const auto taps = static_cast<double>(job_.problem.plane_size(Role::kTaps));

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
        .add(over_items(pooled(x.l2, 2), pooled(dy.l2, 2)),
             floor_ * static_cast<double>(job_.problem.batch));
  }

 private:
  ErrorKind kind_;
  const Job& job_;
  double points_;
  double floor_;
};

}  // namespace

ErrorNorms fft_error(ErrorKind kind, const Job& job, const ForwardTensors& tensors,
                     const at::Tensor& grad_output) {
  const Model model(kind, job);
  const Magnitudes x = measure(job, tensors.input, Role::kInput);
  const Magnitudes w = measure(job, tensors.weight, Role::kTaps);
  ErrorNorms norms;
  norms.output = model.filtered(x, Role::kInput, {w.l1, w.l2, w.spectrum.conj_physical(), w.peak},
                                Role::kOutput);
  if (!grad_output.defined()) return norms;

  const Magnitudes dy = measure(job, grad_output, Role::kOutput);
  const Magnitudes transposed{w.l1.transpose(1, 2), w.l2.transpose(1, 2),
                              w.spectrum.transpose(1, 2), w.peak.transpose(1, 2)};
  norms.grad_input = model.filtered(dy, Role::kOutput, transposed, Role::kInput);
  norms.grad_weight = model.weight_gradient(x, dy);
  return norms;
}

}  // namespace halfwave
