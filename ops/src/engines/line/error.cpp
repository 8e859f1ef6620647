// The error of the line kernels and of their simulation, in the notation of
// docs/internals/numerics.md.
#include <ATen/ops/arange.h>
#include <ATen/ops/complex.h>
#include <ATen/ops/fft_fft.h>
#include <ATen/ops/linalg_matrix_norm.h>

#include <cmath>

#include "ops/src/engines/line/engine.h"
#include "ops/src/error/factors.h"
#include "ops/src/error/norms.h"
#include "ops/src/formats.h"

namespace halfwave::line {
namespace {

// Of each tile: [items, channels, tiles], and for the moduli [..., frequency].
struct TileSizes {
  at::Tensor norm;
  at::Tensor moduli;
  at::Tensor peak;
};

at::Tensor norms_of(const at::Tensor& tiles) {
  return plane_norms(tiles.flatten(1, 2)).view(tiles.sizes().slice(0, 3));
}

double largest_norm(const at::Tensor& matrices) {
  return at::linalg_matrix_norm(matrices, 2).max().item<double>();
}

class LineModel {
 public:
  LineModel(ErrorKind kind, const Job& job, const Plan& plan)
      : kind_(kind), job_(job), plan_(plan) {
    const std::vector<int> radices = plan_.radices.stages();
    const RelativeError operand =
        split_ ? RelativeError{0x1p-22, rounding_variance({5, 21})} : roundings(job.precision, 1);
    // Twiddles, which the kernel computes in fp32, and the factors around them.
    RelativeError later = in_sequence({2 * wave_error(), 0}, roundings(kFp32, 8));
    for (int stage = 0; stage < std::ssize(radices); ++stage) {
      later = in_sequence(later, matrix_error(stage, radices[stage]));
      // Rows in memory are scaled down once more, and so can underflow twice.
      later = in_sequence(later, {4 * underflow(), 0});
      if (stage > 0) later = in_sequence(later, operand);
    }
    ifft_ = in_sequence(operand, later);
    const bool exact = !split_ && job.problem.dtype.mantissa_bits <= job.precision.mantissa_bits;
    fft_ = exact ? later : ifft_;
  }

  [[nodiscard]] TileSizes measure(const at::Tensor& lines, Role role, bool backward) const {
    const at::Tensor tiles = LineTiles{job_, plan_, backward}.cut(lines.to(at::kDouble), role);
    const int64_t points = plan_.radices.points();
    const at::Tensor shift = roots_of_unity(at::arange(points, tiles.options()).div(-4 * points));
    const at::Tensor numbers =
        at::complex(tiles.narrow(3, 0, points), tiles.narrow(3, points, points));
    const at::Tensor moduli = at::fft_fft(numbers.mul(shift)).abs();
    // A kernel's scale stops at the edge of fp32's range, so smaller tiles count as this large.
    const double floor = kFp32.smallest_normal() * 0x1p16;
    return {norms_of(tiles).add(floor), moduli, moduli.amax(3).add(floor)};
  }

  // The output, from the input; or the input's gradient, from the output's.
  [[nodiscard]] at::Tensor filtered(const TileSizes& x, const TileSizes& w, Role result) const {
    if (kind_ == ErrorKind::kEstimate) return plane_norms(spread(x, w).mul(share(result, x.norm)));
    const double beta = ifft_.bound;
    at::Tensor lost = unscaled(x, w);
    if (plan_.lone && result == Role::kInput) lost = lost.maximum(unscaled(w, x));
    const at::Tensor error = product_error(x, w, x.peak, w.peak, 1, root_points_);
    const at::Tensor exact = uncropped(x, w);
    const at::Tensor total = plane_norms(error.add(exact.add(error), beta).add(lost));
    return result == Role::kInput ? folded(total, plane_norms(exact)) : total;
  }

  [[nodiscard]] at::Tensor weight_gradient(const TileSizes& x, const TileSizes& dy) const {
    const double taps = static_cast<double>(job_.problem.axes()[0].taps);
    if (kind_ == ErrorKind::kEstimate) {
      return plane_norms(spread(x, dy).transpose(0, 1).unsqueeze(1))
          .mul(std::sqrt(taps / plan_.fft_size()));
    }
    // Keeping only the taps limits what correlating with a line can do to an error.
    const auto gain = [&](const TileSizes& line) {
      return line.peak.minimum(line.norm.mul(std::sqrt(taps)));
    };
    const int64_t terms = x.norm.size(0) * x.norm.size(2);
    const at::Tensor kept =
        product_error(x, dy, gain(x), gain(dy), terms, std::min(std::sqrt(taps), root_points_));
    const at::Tensor all = product_error(x, dy, x.peak, dy.peak, terms, root_points_);
    if (plan_.lone) kept.add_(unscaled(x, dy));
    // Slices store their parts unscaled.
    return kept.add(uncropped(x, dy).add(all), ifft_.bound)
        .add(std::sqrt(taps) * kFp32.smallest_subnormal())
        .sum(at::IntArrayRef{0, 2})
        .unsqueeze(1);
  }

 private:
  static RelativeError in_sequence(RelativeError a, RelativeError b) {
    return {a.bound + b.bound + a.bound * b.bound, a.variance + b.variance};
  }

  static RelativeError roundings(Format format, double count) {
    return {count * format.unit_roundoff(), count * rounding_variance(format)};
  }

  [[nodiscard]] Format stored() const { return split_ ? kFp16 : job_.precision; }

  // Of each cosine in the kernel's tables: see line/tables.cuh.
  [[nodiscard]] double wave_error() const { return split_ ? 0x1p-21 : 0x1p-18; }

  [[nodiscard]] double underflow() const {
    return std::ldexp(stored().smallest_subnormal() / 2, -plan_.peak_exponent()) *
           std::sqrt(plan_.fft_size());
  }

  // Of the worst row's matrix, and of the sums that apply it.
  [[nodiscard]] RelativeError matrix_error(int stage, int radix) const {
    const at::Tensor exact = line_matrices(plan_.radices, stage, at::kCPU);
    const bool split_table = split_ || plan_.splits_table(stage);
    const auto rounded = [&](const at::Tensor& entries) {
      const at::Tensor high = round_values(entries, stored());
      return split_table ? high.add(round_values(entries.sub(high), kFp16)) : high;
    };
    // The kernel computes each entry in fp32, so one that is near a tie may round either way.
    const double slack = wave_error() / std::sqrt(radix);
    const at::Tensor low = rounded(exact.sub(slack));
    const at::Tensor doubt = rounded(exact.add(slack)).sub(low);
    const double terms = 2.0 * radix * (split_ ? 3 : split_table ? 2 : 1);
    const double sums = 2.5 * terms * kFp32.unit_roundoff() + (split_ ? 0x1p-21 : 0);
    // No matrix of magnitudes has a larger norm than the root of the sum of their squares.
    const double magnitudes = std::sqrt(2.0 * radix) * (1 + stored().unit_roundoff());
    const double variance = rounded(exact).sub(exact).square().mean().item<double>() * 2 * radix;
    return in_sequence({largest_norm(low.sub(exact)) + largest_norm(doubt), variance},
                       {sums * magnitudes, terms / 4 * rounding_variance(kFp32)});
  }

  // What underflow takes from a product that is scaled by the filter's peak, and not by its own.
  [[nodiscard]] at::Tensor unscaled(const TileSizes& line, const TileSizes& filter) const {
    const auto stages = static_cast<double>(plan_.radices.stages().size());
    return line.norm.mul(filter.peak.add(filter.norm, fft_.bound * root_points_))
        .mul(8 * stages * underflow() * (1 + ifft_.bound) * (1 + fft_.bound));
  }

  // Where the padding has a gradient of its own, that is stored in fp32 and added to its samples'.
  [[nodiscard]] at::Tensor folded(const at::Tensor& error, const at::Tensor& exact) const {
    const Axis& axis = job_.problem.axes()[0];
    if (!folds_line(axis)) return error;
    const auto repeats = static_cast<double>(axis.most_repeats());
    return error.add(exact.add(error), std::expm1((repeats + 2) * kFp32.unit_roundoff()))
        .add(std::sqrt(axis.padded()) * kFp32.smallest_subnormal())
        .mul(std::sqrt(repeats));
  }

  // The norm of the exact result over the whole FFT.
  [[nodiscard]] at::Tensor uncropped(const TileSizes& a, const TileSizes& b) const {
    return norms_of(a.moduli.mul(b.moduli)).div(root_points_);
  }

  // What two transforms and a sum of `terms` products leave in the result. Convolving with either
  // line raises a norm by at most its gain, and convolving with an error by `reach` times its norm.
  [[nodiscard]] at::Tensor product_error(const TileSizes& a, const TileSizes& b,
                                         const at::Tensor& a_gain, const at::Tensor& b_gain,
                                         int64_t terms, double reach) const {
    const double alpha = fft_.bound;
    const double rho = std::expm1(static_cast<double>(8 * terms + 32) * kFp32.unit_roundoff());
    return a.norm.mul(b_gain)
        .add(b.norm.mul(a_gain))
        .mul(alpha)
        .add(a.norm.mul(b.norm), reach * (alpha * alpha + rho * (1 + alpha) * (1 + alpha)));
  }

  // The expected error over the whole FFT.
  [[nodiscard]] at::Tensor spread(const TileSizes& a, const TileSizes& b) const {
    return a.norm.mul(b.norm)
        .mul(std::sqrt(2 * fft_.variance))
        .hypot(uncropped(a, b).mul(std::sqrt(ifft_.variance)));
  }

  // The root of the share of each tile's FFT points that are kept.
  [[nodiscard]] at::Tensor share(Role result, const at::Tensor& like) const {
    const at::Tensor ones = like.new_ones({1, 1, job_.problem.axes()[0].length(result)});
    return LineTiles{job_, plan_, result == Role::kInput}.cut(ones, result).mean(3).sqrt();
  }

  ErrorKind kind_;
  const Job& job_;
  const Plan& plan_;
  bool split_ = job_.splits_operands();
  double root_points_ = std::sqrt(plan_.radices.points());
  RelativeError fft_;
  RelativeError ifft_;
};

}  // namespace

ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question) {
  const auto& [kind, settings, tensors, grad_output, addend] = question;
  const LineModel model(kind, job, plan);
  const TileSizes w = model.measure(tensors.weight.transpose(0, 1), Role::kTaps, false);
  ErrorNorms norms;
  norms.output =
      model.filtered(model.measure(tensors.input, Role::kInput, false), w, Role::kOutput);
  if (!grad_output.defined()) return norms;
  const TileSizes dy = model.measure(grad_output, Role::kOutput, true);
  norms.grad_input = model.filtered(dy, w, Role::kInput);
  norms.grad_weight = model.weight_gradient(model.measure(tensors.input, Role::kInput, true), dy);
  return norms;
}

}  // namespace halfwave::line
