#include "kernels/core/tables.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace halfwave {
namespace {

void add_entry(Matrix& matrix, int frequency, int column, std::complex<double> entry) {
  matrix(2 * frequency, column) += entry.real();
  matrix(2 * frequency + 1, column) += entry.imag();
}

Matrix first_stage(const Axis& axis, const AxisPlan& plan, Role role) {
  const int radix = plan.radices[0];
  const bool only = plan.stages == 1;
  const Placement placement = only ? axis.placement(role) : Placement{0, 1, int64_t{2} * radix};
  const bool folds = only && role == Role::kInput && axis.repeats_samples();
  // Later stages are unitary for every role, so the taps' first stage makes up for them.
  const double gain = role == Role::kTaps ? static_cast<double>(plan.fft_size) / 2 : 1.0;
  const double scale = std::sqrt(gain / radix);

  Matrix matrix(2 * radix, static_cast<int>(folds ? axis.size : placement.count));
  for (int64_t i = 0; i < placement.count; ++i) {
    const int64_t position = placement.first + i * placement.step;
    const int column = static_cast<int>(folds ? axis.source(position) : i);
    for (int k = 0; k < radix; ++k) {
      add_entry(matrix, k, column,
                scale * root_of_unity((4 * k + 1) * position, int64_t{4} * radix));
    }
  }
  return matrix;
}

Matrix complex_stage(int radix) {
  Matrix matrix(2 * radix, 2 * radix);
  for (int k = 0; k < radix; ++k) {
    for (int n = 0; n < radix; ++n) {
      const std::complex<double> entry = root_of_unity(int64_t{k} * n, radix) / std::sqrt(radix);
      add_entry(matrix, k, n, entry);
      add_entry(matrix, k, radix + n, {-entry.imag(), entry.real()});
    }
  }
  return matrix;
}

}  // namespace

// Reducing in integers keeps long axes as accurate as short ones.
std::complex<double> root_of_unity(int64_t turns, int64_t parts) {
  const long double angle = -2 * std::numbers::pi_v<long double> * (turns % parts) / parts;
  return {static_cast<double>(std::cos(angle)), static_cast<double>(std::sin(angle))};
}

double butterfly_gain(int radix) {
  const int places = kBf16.mantissa_bits - std::ilogb(1 / std::sqrt(radix));
  return std::ldexp(std::ceil(std::ldexp(1 / std::sqrt(radix), places)), -places) *
         std::sqrt(radix);
}

Matrix butterfly_matrix(int radix, bool twisted) {
  const double modulus = butterfly_gain(radix) / std::sqrt(radix);
  Matrix matrix(2 * radix, 2 * radix);
  for (int k = 0; k < radix; ++k) {
    for (int n = 0; n < radix; ++n) {
      const std::complex<double> entry =
          root_of_unity(int64_t{4 * k - int{twisted}} * n, int64_t{4} * radix) * modulus;
      add_entry(matrix, k, 2 * n, entry);
      add_entry(matrix, k, 2 * n + 1, {-entry.imag(), entry.real()});
    }
  }
  return matrix;
}

Matrix stage_matrix(const Axis& axis, const AxisPlan& plan, Role role, int stage) {
  return stage == 0 ? first_stage(axis, plan, role) : complex_stage(plan.radices[stage]);
}

std::vector<std::complex<double>> stage_twiddles(const AxisPlan& plan, int stage) {
  const int radix = plan.radices[stage];
  int64_t remaining = 1;
  for (int later = stage + 1; later < plan.stages; ++later) remaining *= plan.radices[later];
  const int quarter = stage == 0 ? 1 : 0;

  std::vector<std::complex<double>> twiddles;
  twiddles.reserve(radix * remaining);
  for (int k = 0; k < radix; ++k) {
    for (int64_t n = 0; n < remaining; ++n) {
      twiddles.push_back(root_of_unity((4 * k + quarter) * n, 4 * remaining * radix));
    }
  }
  return twiddles;
}

Matrix rounded(Matrix matrix, Format format) {
  int shift = 0;
  if (is_narrow(format)) {
    const double peak = std::ranges::max(matrix.values, {}, [](double v) { return std::abs(v); });
    shift = format.max_exponent() - 1 - std::ilogb(peak);
  }
  const Rounding<double> round = format.rounding<double>();
  for (double& value : matrix.values) value = std::ldexp(round(std::ldexp(value, shift)), -shift);
  return matrix;
}

}  // namespace halfwave
