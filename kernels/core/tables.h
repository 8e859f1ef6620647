// The constant matrices of a transform by matrix products.
//
// An axis of FFT size P is transformed at the frequencies 2k + 1/2, for k below P / 2. With their
// negatives these are all the half-integers, so P real samples become P / 2 complex numbers, with
// no special case at DC or Nyquist, and the map is orthogonal. The convolution that it diagonalises
// is negacyclic, which does no harm where nothing wraps.
#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
#include <vector>

#include "kernels/core/planning/fft_sizes.h"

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

// exp(-2 pi i turns / parts)
std::complex<double> root_of_unity(int64_t turns, int64_t parts);

// At most 1% over 1. It makes the modulus of a butterfly's entries exact in 16 bits. Many entries
// are that modulus, so their roundings would all fall the same way.
double butterfly_gain(int radix);

// The unitary DFT of so many complex points, times that gain. Each point is a real and an imaginary
// part in turn. A twisted one is at the frequencies k - 1/4.
Matrix butterfly_matrix(int radix, bool twisted);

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

// The bits of a 16-bit format's value.
inline Word encode(double value, Format format) {
  const int exponent = std::max(std::ilogb(value), format.min_exponent());
  // A normal number's leading one carries into the exponent's field, and completes its bias.
  const auto significand =
      static_cast<Word>(std::ldexp(std::abs(value), format.mantissa_bits - exponent));
  const auto field = static_cast<Word>(exponent - format.min_exponent());
  return (value < 0 ? 0x8000U : 0U) | ((field << format.mantissa_bits) + significand);
}

// Part 0 is the rounded value. Part 1, for split operands, is what that leaves over.
inline Word encode_part(double value, Scalar scalar, int part) {
  const Format format = scalar == Scalar::kBf16 ? kBf16 : kFp16;
  const Rounding<double> round = format.rounding<double>();
  return encode(part == 0 ? round(value) : round(value - round(value)), format);
}

// Lays out [rows, columns] as fragment.cuh's warp tiles (16 rows at a time) or row blocks (8).
template <class Entry>
std::vector<Word> fragments(int rows, int columns, int height, Scalar scalar, Entry entry) {
  const int stacked = height / 8;
  const int blocks = stacked * columns / 8;
  std::vector<Word> words;
  for (int top = 0; top < rows; top += height) {
    for (int part = 0; part < scalar_bytes(scalar) / 2; ++part) {
      for (int first = 0; first < blocks; first += fragment_run(blocks - first)) {
        const int run = fragment_run(blocks - first);
        for (int i = 0; i < 32 * run; ++i) {
          const int lane = i / run;
          const int block = first + i % run;
          const int row = top + 8 * (block % stacked) + lane / 4;
          const int column = 8 * (block / stacked) + 2 * (lane % 4);
          words.push_back(encode_part(entry(row, column), scalar, part) |
                          encode_part(entry(row, column + 1), scalar, part) << 16);
        }
      }
    }
  }
  return words;
}

}  // namespace halfwave
