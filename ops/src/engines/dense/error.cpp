// The error of the dense kernels and of their simulation, in the notation of
// docs/internals/numerics.md.
#include <algorithm>
#include <cmath>

#include "kernels/dense/launch.h"
#include "ops/src/engines/dense/engine.h"
#include "ops/src/error/norms.h"
#include "ops/src/error/sums.h"

namespace halfwave::dense {
namespace {

// An operand, and the norm of the change to it that would give its computed spectra.
struct Operand : Magnitudes {
  at::Tensor error;
  double variance;
};

class DenseModel {
 public:
  DenseModel(ErrorKind kind, const Job& job, const Plan& plan, Role result)
      : kind_(kind),
        job_(job),
        result_(result),
        tiles_(job, plan.making(result).tiling),
        pass_(plan.making(result)) {}

  [[nodiscard]] at::Tensor filtered(const at::Tensor& source, const at::Tensor& weight) const {
    const at::Tensor source_units = by_tile(signal_units(source, groups_, pass_));
    // The kernel's sum in fp32 can land on the other side of a power of two.
    const at::Tensor weight_units = filter_units(weight, groups_, pass_).mul(2).unsqueeze(2);
    const Operand x =
        operand(measure(tiles_, source, pass_.source()), source_units, pass_.source());
    Magnitudes taps = measure(tiles_, weight, Role::kTaps);
    if (!pass_.backward) taps.spectrum = taps.spectrum.conj_physical();
    for (at::Tensor* part : {&taps.l1, &taps.l2, &taps.spectrum, &taps.peak}) {
      if (pass_.backward) *part = part->transpose(1, 2);
    }
    const Operand w = operand(taps, weight_units, Role::kTaps);
    const RelativeError beta = transform_error(result_);
    const RelativeError rho =
        sums_error(pass_.backward ? Product::kInputGradient : Product::kOutput,
                   round_up(task_.summed(), ProductShape::kStepTerms) * depth_taps(tiles_.job()));
    const at::Tensor uncropped =
        plane_norms(at::einsum("bgjf,gijf->bgif", {x.spectrum, w.spectrum}).flatten(1, 2))
            .div(root_points_);
    if (kind_ == ErrorKind::kEstimate) {
      return over_tiles(tiles_, in_quadrature(over_channels, x.l2, w.l2)
                                    .mul(std::sqrt(x.variance + w.variance + rho.variance))
                                    .hypot(uncropped.mul(std::sqrt(beta.variance))));
    }

    // No less than the sum, over a volume's planes of taps, of the peaks of their spectra.
    const at::Tensor moduli =
        (depth_taps(tiles_.job()) > 1 ? w.l1 : w.peak).add(w.error, root_points_);
    const at::Tensor spectrum_error = over_channels(x.error, w.peak.add(w.error, root_points_))
                                          .add(over_channels(x.peak, w.error))
                                          .add(over_channels(x.l2.add(x.error), moduli), rho.bound);
    const at::Tensor units = over_channels(source_units, weight_units).mul(1 << kFilterBits);
    at::Tensor error = over_tiles(
        tiles_,
        spectrum_error.add(uncropped.add(spectrum_error), beta.bound).add(units, underflow(beta)));
    if (!pass_.backward || !tiles_.pads()) return error;
    return after_folding(tiles_, error, over_tiles(tiles_, uncropped));
  }

  [[nodiscard]] at::Tensor weight_gradient(const at::Tensor& input,
                                           const at::Tensor& grad_output) const {
    const at::Tensor units = signal_units(grad_output, groups_, pass_);
    const at::Tensor input_units = balanced_units(signal_units(input, groups_, pass_), units);
    const Operand x =
        operand(measure(tiles_, input, Role::kInput), by_tile(input_units), Role::kInput);
    const Operand dy =
        operand(measure(tiles_, grad_output, Role::kOutput), by_tile(units), Role::kOutput);
    // The sums are scaled to a peak of 2^7 or more.
    RelativeError beta = transform_error(Role::kTaps);
    beta.bound += underflow(beta) * 0x1p-7;
    const RelativeError rho =
        sums_error(Product::kFilterGradient, pass_.tiles * task_.depth(Role::kOutput));
    const at::Tensor uncropped =
        plane_norms(
            at::einsum("bgif,bgof->goif", {x.spectrum, dy.spectrum.conj_physical()}).flatten(0, 1))
            .div(root_points_);
    if (kind_ == ErrorKind::kEstimate) {
      return in_quadrature(over_items, x.l2, dy.l2)
          .mul(std::sqrt(x.variance + dy.variance + rho.variance))
          .hypot(uncropped.mul(std::sqrt(beta.variance)));
    }

    // Where `reach` is the root of the number of the correlation's samples that are kept.
    const auto spectrum_error = [&](double reach) {
      const auto gain = [&](const Operand& plane) {
        return plane.peak.minimum(plane.l2.mul(reach));
      };
      return over_items(x.error, gain(dy).add(dy.error, reach))
          .add(over_items(gain(x), dy.error))
          .add(over_items(x.l2.add(x.error), dy.l2.add(dy.error)), reach * rho.bound);
    };
    const double root_taps = std::sqrt(job_.problem.plane_size(Role::kTaps));
    const at::Tensor floor =
        over_items(by_tile(input_units).expand_as(x.l2), by_tile(units).expand_as(dy.l2));
    return spectrum_error(root_taps)
        .add(uncropped.add(spectrum_error(root_points_)), beta.bound)
        .add(floor, kLostInSums * root_points_ * root_points_);
  }

 private:
  // More than a scaled sum in fp32 can lose to underflow.
  static constexpr double kLostInSums = 0x1p-90;

  // [tiles * items, groups, 1]
  [[nodiscard]] at::Tensor by_tile(const at::Tensor& units) const {
    return units.repeat({tiles_.all().count, 1}).unsqueeze(2);
  }

  [[nodiscard]] Operand operand(const Magnitudes& sizes, const at::Tensor& units, Role role) const {
    RelativeError alpha = transform_error(role);
    if (split_ || job_.problem.dtype.mantissa_bits > job_.precision.mantissa_bits) {
      alpha = alpha + cropped(rounding(), tiles_, result_, kMaxRank, kMaxRank);
    }
    return {sizes, sizes.l2.mul(alpha.bound).add(units, underflow(alpha)), alpha.variance};
  }

  [[nodiscard]] RelativeError rounding() const {
    return roundings(split_ ? kSplitPair : job_.precision, 1, 1);
  }

  // Either way, but for the rounding of the samples.
  [[nodiscard]] RelativeError transform_error(Role role) const {
    const bool ifft = role == result_;
    const DenseLayout layout(job_.problem, pass_, role);
    const DenseMatrices matrices(layout);
    const auto table = [&](const Matrix& matrix) {
      return table_error(job_, matrix, ifft, layout.taps ? std::sqrt(matrix.rows / 2) : 1);
    };
    const auto along = [&](RelativeError error, int first, int last) {
      return cropped(error, tiles_, result_, std::max(first, 0), std::max(last, 0));
    };
    const int columns = job_.problem.rank - 1;
    // The inverse FFT rounds a spectrum again after it has joined the numbers from memory.
    const bool twice = ifft && role != Role::kTaps && !task_.sums_few();
    RelativeError spectrum = rounding() + roundings(kFp32, 4, 2);
    if (twice) spectrum = spectrum + rounding();
    return along(table(matrices.rows) + roundings(kFp32, kTwiddleRoundoffs, 1) + rounding(),
                 columns - 1, columns - 1) +
           along(table(matrices.columns), columns, columns) + along(spectrum, 0, kMaxRank);
  }

  // Of one chunk's sum of complex products, and of adding the chunks up.
  [[nodiscard]] RelativeError sums_error(Product product, int64_t terms) const {
    const int64_t steps = divide_up(terms, ProductShape::kStepTerms);
    const bool outside = dense_product(task_, product).sums_outside;
    const auto additions = static_cast<double>(
        (outside ? steps : 0) +
        (result_ == Role::kTaps ? pass_.slices + divide_up(task_.all_tiles(), pass_.tiles) : 0));
    const auto inside = static_cast<int>(2 * ProductShape::kStepTerms * (outside ? 1 : steps));
    const RelativeError real =
        stage_sums_error(kFp32, inside, split_) + roundings(kFp32, additions, additions / 2);
    return cropped({std::sqrt(2) * std::expm1(real.bound), real.variance}, tiles_, result_, 0,
                   kMaxRank);
  }

  // What a transform's roundings lose below their range, in its scale's units.
  [[nodiscard]] double underflow(RelativeError error) const {
    const double half_step = stored_format(job_).smallest_subnormal() / 2;
    return 4 * (half_step + kLostInSums) * root_points_ * (1 + error.bound);
  }

  ErrorKind kind_;
  const Job& job_;
  Role result_;
  Tiles tiles_;
  const DensePass& pass_;
  DenseTask task_{job_.problem, pass_, job_.precision, job_.device};
  int64_t groups_ = job_.problem.groups;
  bool split_ = job_.splits_operands();
  double root_points_ = std::sqrt(covered_points(tiles_.job()));
};

}  // namespace

ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question) {
  const auto& [kind, settings, tensors, grad_output, addend] = question;
  ErrorNorms norms;
  norms.output = DenseModel(kind, job, plan, Role::kOutput).filtered(tensors.input, tensors.weight);
  if (!grad_output.defined()) return norms;
  norms.grad_input =
      DenseModel(kind, job, plan, Role::kInput).filtered(grad_output, tensors.weight);
  norms.grad_weight =
      DenseModel(kind, job, plan, Role::kTaps).weight_gradient(tensors.input, grad_output);
  return norms;
}

}  // namespace halfwave::dense
