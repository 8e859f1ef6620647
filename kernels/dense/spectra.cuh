// The spectra in main memory: see shape.h.
#pragma once

#include "kernels/dense/shape.h"
#include "kernels/device/fragment.cuh"
#include "kernels/device/scaling.cuh"

namespace halfwave {

// A quad's complex numbers, a word each: the real part in its low half.
template <Scalar S>
using Complex4 = Fragment<S, kQuad>;

template <int Run, int Parts>
class SpectrumAddresses {
 public:
  // Of lines from `first_line` on, and of frequencies that are whole runs after `frequency`.
  HW_INLINE SpectrumAddresses(const Spectra& spectra, unsigned frequency, unsigned first_line)
      : lines_(spectra.lines),
        start_(ptx::opaque(static_cast<char*>(spectra.elements) + frequency % Run * 16 +
                           kLineBytes * (frequency / Run * Parts * lines_ + first_line))) {}

  HW_INLINE char* at(unsigned frequencies_on, unsigned lines_on, unsigned part) const {
    return start_ + (frequencies_on / Run * Parts + part) * kLineBytes * lines_ +
           kLineBytes * lines_on;
  }

 private:
  static constexpr unsigned long long kLineBytes = 16ULL * Run;

  unsigned lines_;
  char* start_;
};

template <Scalar S>
HW_INLINE void read_number(const Complex4<S>& element, int index, float& real, float& imaginary) {
  ptx::unpack<S>(element.part[0][index], real, imaginary);
  if constexpr (S == Scalar::kSplit) {
    float low_real, low_imaginary;
    ptx::unpack<S>(element.part[1][index], low_real, low_imaginary);
    real += low_real;
    imaginary += low_imaginary;
  }
}

// The products are scaled by this. It undoes the filter's scale, and the 2 of `join`.
HW_INLINE float product_factor() { return power_of_two(-kFilterBits - 1); }

}  // namespace halfwave
