// The error of a bank, in the notation of docs/internals/numerics.md.
#include <ATen/ops/arange.h>
#include <ATen/ops/complex.h>
#include <ATen/ops/fft_fft.h>
#include <ATen/ops/linalg_matrix_norm.h>
#include <ATen/ops/linalg_vector_norm.h>

#include <cmath>
#include <initializer_list>
#include <numbers>

#include "ops/src/error/norms.h"
#include "ops/src/formats.h"
#include "ops/src/signals/composed.h"
#include "ops/src/signals/fused.h"

namespace halfwave::signals {
namespace {

constexpr int kPoints = BankShape::kPoints;
constexpr int kRadix = BankShape::kRadix;
constexpr double kSumRoundoff = 0x1p-24;
constexpr double kSplitRoundoff = 0x1p-22;
// Of each cosine that the kernels compute: see line/tables.cuh.
constexpr double kWaveError = 0x1p-21;
constexpr double kTwiddleError = 2 * kWaveError + 4 * kSumRoundoff;
// The kernels' scales stop at the edge of fp32's range, so smaller lines count as this large.
constexpr double kLeastPeak = 0x1p-126 * (1 << BankShape::kPeakExponent);

// Of steps in sequence.
double compounded(std::initializer_list<double> errors) {
  double total = 0;
  for (const double error : errors) total += error + total * error;
  return total;
}

// The p-norms over all axes from `first` on.
at::Tensor norms_from(int64_t first, const at::Tensor& tensor, double p = 2) {
  return at::linalg_vector_norm(tensor.flatten(first), p, first);
}

// The relative errors of the kernel's transforms.
class Stages {
 public:
  explicit Stages(Scalar operand)
      : split_(operand == Scalar::kSplit), stored_(operand == Scalar::kBf16 ? kBf16 : kFp16) {}

  // In the L2 norm. The matrix's rows stand for 32 positions or frequencies from `first` on.
  [[nodiscard]] double transform(double first) const {
    const double stage = compounded({split_ ? kSplitRoundoff : stored_.unit_roundoff(),
                                     2 * underflow(), matrix(first), sums() * kMagnitudesNorm});
    return compounded({stage, kTwiddleError, stage});
  }

  // At any one frequency, relative to the taps' L1 norm. For split operands.
  [[nodiscard]] double each_frequency() const {
    const double entry = kWaveError + 2 * kSplitRoundoff;
    const double stage =
        compounded({kSplitRoundoff, std::numbers::sqrt2 * entry, std::numbers::sqrt2 * sums()});
    return compounded({2 * kPoints * half_step(), stage, kTwiddleError, stage, kTwiddleError});
  }

  [[nodiscard]] double underflow() const { return half_step() * std::sqrt(2.0 * kPoints); }

 private:
  // No matrix of magnitudes has a larger norm than the root of the sum of their squares, 8.
  static constexpr double kMagnitudesNorm = 8.1;

  // Relative to a window's peak.
  [[nodiscard]] double half_step() const {
    return std::ldexp(stored_.smallest_subnormal() / 2, -BankShape::kPeakExponent);
  }

  // The inverse FFT rounds once more, where it makes two rows from one.
  [[nodiscard]] double sums() const {
    return (2.5 * 2 * kRadix * (split_ ? 3 : 1) + 1) * kSumRoundoff +
           (split_ ? 2 * kSplitRoundoff : 0);
  }

  // The kernel computes each entry in fp32, so one that is near a tie may round either way.
  [[nodiscard]] double matrix(double first) const {
    const at::Tensor indices = at::arange(kRadix, at::kDouble);
    const at::Tensor angles = indices.add(first).outer(indices).mul(2 * std::numbers::pi / kRadix);
    const at::Tensor exact = at::complex(angles.cos(), angles.sin()).mul(BankShape::kEntry);
    const auto rounded = [&](double slack) {
      const at::Tensor parts = parts_of(exact).add(slack * BankShape::kEntry);
      const at::Tensor high = round_values(parts, stored_);
      return split_ ? high.add(round_values(parts.sub(high), kFp16)) : high;
    };
    const at::Tensor low = rounded(-kWaveError);
    const at::Tensor error = at::complex(low.select(2, 0), low.select(2, 1)).sub(exact);
    const at::Tensor doubt = rounded(kWaveError).sub(low).sum(2);
    return at::linalg_matrix_norm(error, 2).add(at::linalg_matrix_norm(doubt, 2)).item<double>() /
           (BankShape::kEntry * std::sqrt(kRadix));
  }

  bool split_;
  Format stored_;
};

// Before the result is rounded. `exact` is the bank in float64.
at::Tensor fused_error(const Bank& exact, BankShape shape) {
  const Stages stages(shape.operand);
  const double alpha = stages.transform(0);
  const double beta = stages.transform(-(kRadix - 1) / 2.0);
  const double delta = Stages(Scalar::kSplit).each_frequency();
  const double rho = 4 * kSumRoundoff;

  const at::Tensor windows = windows_of(exact, shape);
  const at::Tensor taps = exact.filters.squeeze(0);
  const at::Tensor gains = at::fft_fft(taps, kPoints).abs();
  const at::Tensor uncropped =
      at::fft_fft(windows).abs().square().matmul(gains.square().t()).div(kPoints).sqrt();
  const at::Tensor x = norms_from(2, windows).add(kLeastPeak).unsqueeze(2);
  const at::Tensor peak = gains.amax(1);
  const at::Tensor computed_peak = peak.add(norms_from(1, taps, 1).add(kLeastPeak), delta);

  const at::Tensor product = x.mul(computed_peak.mul((1 + alpha) * (1 + rho)).sub(peak));
  const at::Tensor error = product.add(uncropped.add(product), beta)
                               .add(x.mul(computed_peak), 10 * stages.underflow() * (1 + beta));
  return at::linalg_vector_norm(error, 2, 1).unsqueeze(1);
}

// Adds the rounding of `exact` to `dtype`. The norms are over the axes that `error` lacks.
at::Tensor rounded_to(Format dtype, const at::Tensor& error, const at::Tensor& exact) {
  return with_final_rounding(ErrorKind::kBound, dtype, error.reshape({-1, 1}),
                             parts_of(exact).reshape({error.numel(), 1, -1}))
      .view(error.sizes());
}

at::Tensor power_error(Format dtype, const at::Tensor& error, const at::Tensor& result) {
  const double roundings = 4 * (dtype == kFp64 ? kFp64 : kFp32).unit_roundoff();
  const at::Tensor power = result.abs().square();
  const at::Tensor squared = error.mul(error.add(norms_from(3, result, INFINITY), 2));
  return rounded_to(dtype, squared.add(norms_from(3, power).add(squared), roundings), power);
}

// Adds what an error in the output's gradient, of these norms, does to the other two.
void carry_back(const Bank& exact, const at::Tensor& error, ErrorNorms& norms) {
  const double root_taps = std::sqrt(exact.filters.flatten(2).size(2));
  const at::Tensor signal_gain =
      norms_from(2, exact.signal, 1).minimum(norms_from(2, exact.signal).mul(root_taps));
  norms.grad_input = norms.grad_input.add(error.mul(norms_from(2, exact.filters, 1)).sum(2));
  norms.grad_weight = norms.grad_weight.add(error.mul(signal_gain.unsqueeze(2)).sum(0));
}

// Autograd rounds the gradient of a promoted operand back to that operand's own dtype.
void round_back(const Bank& bank, const Bank& exact, const at::Tensor& grad_output,
                GivenDtypes given, ErrorNorms& norms) {
  const auto was_widened = [&](at::ScalarType dtype) {
    const at::ScalarType part = c10::toRealValueType(dtype);
    return c10::isFloatingType(part) && part != bank.part_dtype();
  };
  const Wanted widened{was_widened(given[0]), was_widened(given[1])};
  if (!widened[0] && !widened[1]) return;
  const at::Tensor gradient = in_float64(grad_output);
  const BankGradients gradients = Composed(exact).backward(
      bank.power ? gradient_before_power(exact, gradient) : gradient, widened);
  const auto rounded = [&](int i, const at::Tensor& error) {
    return rounded_to(format_of(c10::toRealValueType(given[i])), error, gradients[i]);
  };
  if (widened[0]) norms.grad_input = rounded(0, norms.grad_input);
  if (widened[1]) norms.grad_weight = rounded(1, norms.grad_weight);
}

}  // namespace

ErrorNorms bank_error_bound(const Bank& bank, const at::Tensor& grad_output, GivenDtypes given) {
  TORCH_CHECK(!bank.signal.is_meta(), "an error depends on the values, which meta tensors lack");
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const bool backward = grad_output.defined();
  if (bank.empty()) {
    const auto zeros = [](const at::Tensor& tensor, int64_t axes) {
      return tensor.new_zeros(tensor.sizes().slice(0, axes), at::kDouble);
    };
    const at::Tensor output = zeros(dispatch_bank(bank), 3);
    return backward ? ErrorNorms{output, zeros(bank.signal, 2), zeros(bank.filters, 2)}
                    : ErrorNorms{output, {}, {}};
  }

  const Format dtype = format_of(parts_of(bank.signal));
  const Bank exact{in_float64(bank.signal), in_float64(bank.filters), bank.crop, false, "fp64"};
  const at::Tensor result = dispatch_bank(exact);
  const at::Tensor gradient =
      backward && bank.power ? gradient_before_power(bank, grad_output) : grad_output;
  const std::optional<BankShape> shape = fused_shape(bank);

  ErrorNorms norms;
  if (!shape || backward) norms = Composed(bank).error_bound(gradient);
  if (shape) {
    // A repair's sums are at most so many roundings deep, for each of a complex number's parts.
    const double repairs = shape->levels ? 2 * 48 * kSumRoundoff : 0;
    const at::Tensor terms =
        norms_from(2, exact.signal).unsqueeze(2).mul(norms_from(2, exact.filters, 1));
    norms.output = rounded_to(dtype, fused_error(exact, *shape).add(terms, repairs), result);
  }
  if (backward) {
    const at::Tensor filters = Composed(exact).backward(in_float64(gradient), {false, true})[1];
    norms.grad_weight = rounded_to(dtype, norms.grad_weight, filters);
  }
  if (backward && bank.power) {
    const at::Tensor factors = in_float64(grad_output).mul(2);
    // The result that the gradient is made from may come from the other engine.
    const at::Tensor error = bank_error_bound(bank.without_power(), {}, given).output;
    carry_back(exact,
               rounded_to(dtype, error.mul(norms_from(3, factors, INFINITY)), result.mul(factors)),
               norms);
  }
  if (backward) round_back(bank, exact, grad_output, given, norms);
  if (bank.power) norms.output = power_error(dtype, norms.output, result);
  // Nothing is promised where an operand is not finite.
  for (at::Tensor* part : {&norms.output, &norms.grad_input, &norms.grad_weight}) {
    if (part->defined()) *part = part->nan_to_num(INFINITY, INFINITY);
  }
  return norms;
}

}  // namespace halfwave::signals
