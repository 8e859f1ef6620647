// What halfwave-dft transforms.
#pragma once

#include <complex>
#include <cstdint>
#include <vector>

namespace halfwave::dft {

using Complex = std::complex<double>;

// They take 4 GiB, and MPI can count them.
inline constexpr int64_t kMostValues = int64_t{1} << 28;

struct Matrix {
  int64_t width = 0;
  int64_t height = 0;
  std::vector<Complex> values;  // Row after row.

  bool operator==(const Matrix&) const = default;
};

}  // namespace halfwave::dft
