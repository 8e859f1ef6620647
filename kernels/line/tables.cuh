// The constant matrices of a line's stages, made by each block in its own shared memory.
//
// A line of N points is transformed at the frequencies k + phase, where the phase is -1/4: that
// makes its second half the imaginary part. Row k of a stage of radix r is then transformed at the
// phase (k + phase) / r. So each row has matrices of its own, and needs no twiddles before them.
#pragma once

#include "kernels/device/tables.cuh"
#include "kernels/line/shape.h"

namespace halfwave {

// Its type is that in which angles are computed. Only split operands need more than fp32.
template <Scalar Operand>
HW_INLINE auto phase_of_row(const LineArguments& arguments, int row) {
  const int later_rows = arguments.rows / arguments.first_rows;
  const int frequency = row / later_rows + row % later_rows * arguments.first_rows;
  if constexpr (Operand == Scalar::kSplit) {
    return (frequency - 0.25) / arguments.rows;
  } else {
    return (static_cast<float>(frequency) - 0.25F) / static_cast<float>(arguments.rows);
  }
}

constexpr float inverse_root(int radix) {
  double root = radix;
  for (int i = 0; i < 32; ++i) root = (root + radix / root) / 2;
  return static_cast<float>(1 / root);
}

// An entry of the unitary transform of `Radix` points.
template <int Radix, class Real>
HW_INLINE float fourier(int frequency, Real phase, int position, int part) {
  constexpr float kScale = inverse_root(Radix);
  return kScale * wave<Radix>(frequency, phase, position, part);
}

// The same as a real matrix. Its rows are the real and imaginary parts of each frequency in turn,
// and its columns are the real parts of all points, then their imaginary parts.
template <int Radix, class Real>
HW_INLINE float real_fourier(Real phase, int row, int column) {
  return fourier<Radix>(row / 2, phase, column % Radix, row % 2 - column / Radix);
}

}  // namespace halfwave
