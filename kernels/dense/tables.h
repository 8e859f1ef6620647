// The constant matrices of a dense layer's transforms, which are those of tables.h.
//
// A line's position is n0 P1 + n1, for P0 rows n0 of P1 columns n1. Between the two matrices a
// twiddle makes their frequencies into the line's: ((2 k0 + 1/2) / P0 ± (2 k1 + 1/2) - 1/2) / P1.
#pragma once

#include "kernels/core/tables.h"
#include "kernels/dense/plan.h"

namespace halfwave {

// Where one tensor's samples lie in a tile.
struct DenseLayout {
  DenseLayout(const Problem& problem, const DensePass& pass, Role role);

  int fft_rows;
  int fft_columns;
  Placement rows;
  Placement columns;
  int spacing = 0;  // Of a line's samples; 0 for a plane.
  bool taps;
  // Gives conjugate spectra. One factor of each product has those, so no kernel conjugates.
  bool mirrored;

  auto operator<=>(const DenseLayout&) const = default;
};

// The FFT is `rows plane columns^T`, and the inverse FFT its transpose.
struct DenseMatrices {
  explicit DenseMatrices(const DenseLayout& layout);

  Matrix rows;
  Matrix columns;
  std::vector<std::complex<double>> twiddles;  // [frequency of the rows][column], for a line.
};

// The filter's gradient is the sum of the signal's spectra times the conjugates of the input's, and
// so is the conjugate of its spectrum.
inline DenseLayout mirrored(DenseLayout layout) {
  layout.mirrored = true;
  return layout;
}

}  // namespace halfwave
