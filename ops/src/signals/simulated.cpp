// The bank kernel's windows, scales and roundings, as in kernels/bank/transform.cuh. All else is in
// fp64.
#include <ATen/ops/arange.h>
#include <ATen/ops/fft_fft.h>
#include <ATen/ops/view_as_complex.h>

#include "ops/src/engines/line/engine.h"
#include "ops/src/formats.h"
#include "ops/src/signals/fused.h"

namespace halfwave::signals {
namespace {

constexpr int kPoints = BankShape::kPoints;
constexpr int kRadix = BankShape::kRadix;
constexpr double kMiddle = (kRadix - 1) / 2.0;

// For each row, the power of two that puts its largest part in [2^top, 2^(top + 1)).
at::Tensor scales_of(const at::Tensor& rows, int top) {
  const at::Tensor exponents = std::get<1>(parts_of(rows).abs().amax({1, 2}).frexp());
  return exponents.neg().add(top + 1).to(at::kDouble).exp2().unsqueeze(1);
}

// Two stages, whose results count from `first`. `sign` is 1 for the FFT, and -1 for the inverse
// FFT.
class Transform {
 public:
  Transform(Format operand, double first, double sign, at::Device device) : operand_(operand) {
    const at::Tensor indices = at::arange(kRadix, at::device(device).dtype(at::kDouble));
    const at::Tensor products = indices.add(first).outer(indices).mul(sign);
    matrix_ = rounded(roots_of_unity(products.div(kRadix)).mul(BankShape::kEntry));
    twiddles_ = roots_of_unity(products.div(kPoints)).mul(BankShape::kTwiddle);
  }

  at::Tensor operator()(const at::Tensor& rows) const {
    const at::Tensor half = matrix_.matmul(rounded(rows).view({-1, kRadix, kRadix})).mul(twiddles_);
    return matrix_.matmul(rounded(half).mT()).flatten(1);
  }

 private:
  [[nodiscard]] at::Tensor rounded(const at::Tensor& numbers) const {
    return at::view_as_complex(round_values(parts_of(numbers), operand_));
  }

  Format operand_;
  at::Tensor matrix_;
  at::Tensor twiddles_;
};

// With the last tap at point 0, and with what makes up for the inverse FFT's centring.
at::Tensor spectrum_of(const at::Tensor& filter) {
  const at::Tensor frequencies = at::arange(kPoints, filter.options().dtype(at::kDouble));
  const at::Tensor centring = frequencies.add(frequencies.remainder(kRadix), kRadix).mul(kMiddle);
  const at::Tensor advance = frequencies.mul(filter.size(1) - 1);
  return at::fft_fft(filter.to(at::kComplexDouble), kPoints)
      .mul(roots_of_unity(centring.add(advance).div(-kPoints)));
}

}  // namespace

void simulate_fused(const Bank& bank, BankShape shape, const at::Tensor& result) {
  const Format operand = shape.operand == Scalar::kBf16 ? kBf16 : kFp16;
  const Transform fft(operand, 0, 1, result.device());
  const Transform ifft(operand, -kMiddle, -1, result.device());
  const BankArguments geometry = fused_geometry(bank);
  const at::Tensor windows = windows_of(bank, shape).flatten(0, 1);
  const at::Tensor scales = scales_of(windows, BankShape::kPeakExponent);
  const at::Tensor spectra = fft(windows.mul(scales));

  for (int64_t filter = 0; filter < result.size(2); ++filter) {
    const at::Tensor gains = spectrum_of(bank.filters.select(1, filter));
    const at::Tensor scale = scales_of(gains, -2);
    at::Tensor kept =
        ifft(spectra.mul(gains.mul(scale))).narrow(1, 0, geometry.step()).div(scales.mul(scale));
    if (shape.real) kept = parts_of(kept).mT();
    if (shape.power) kept = parts_of(kept).square().sum(-1);
    result.select(2, filter).copy_(
        kept.reshape({result.size(0), 1, -1}).narrow(2, 0, geometry.outputs));
  }
}

}  // namespace halfwave::signals
