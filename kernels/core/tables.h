// The constant matrices of a transform by matrix products.
//
// An axis of FFT size P is transformed at the frequencies 2k + 1/2, for k below P / 2. With their
// negatives these are all the half-integers, so P real samples become P / 2 complex numbers, with
// no special case at DC or Nyquist, and the map is orthogonal. The convolution that it diagonalises
// is negacyclic, which does no harm where nothing wraps.
#pragma once

#include <complex>
#include <vector>

#include "kernels/core/fft_sizes.h"
#include "kernels/core/format.h"
#include "kernels/core/problem.h"

namespace halfwave {

struct Matrix {
  Matrix(int rows, int columns)
      : rows(rows), columns(columns), values(static_cast<size_t>(rows) * columns) {}

  double& operator()(int row, int column) { return values[index(row, column)]; }
  double operator()(int row, int column) const { return values[index(row, column)]; }

  int rows;
  int columns;
  std::vector<double> values;

 private:
  [[nodiscard]] size_t index(int row, int column) const {
    return static_cast<size_t>(row) * columns + column;
  }
};

// The matrix of one stage. Rows 2k and 2k + 1 give the real and imaginary parts at frequency k.
//
// The only stage of a short axis has a column for each sample of `role`, so its padding, stride and
// dilation cost nothing. The first stage of a long axis takes the leading digit of a whole FFT;
// later ones take the real parts of a digit, then its imaginary parts.
//
// Input and output are transformed orthogonally and taps with no normalisation, so that a product
// of spectra needs no constant. The transpose inverts.
Matrix stage_matrix(const Axis& axis, const AxisPlan& plan, Role role, int stage);

// The factors [frequency][remaining position] that follow each stage but the last.
std::vector<std::complex<double>> stage_twiddles(const AxisPlan& plan, int stage);

// Too narrow for one scale to last through a transform, as fp16's does.
constexpr bool is_narrow(Format format) { return format.exponent_bits < kFp16.exponent_bits; }

// Rounds each entry to `format`; for a narrow one, under the power of two that best uses its range.
Matrix rounded(Matrix matrix, Format format);

}  // namespace halfwave
