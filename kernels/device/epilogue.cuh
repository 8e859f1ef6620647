// How every FFT convolution kernel ends: it undoes a tile's scale, adds the bias, rounds to the
// tensor's type and stores. All results pass through here, beside their tile's exponent. A kernel
// says only where they go, since that depends on its layout.
#pragma once

#include "kernels/device/io.cuh"
#include "kernels/device/scaling.cuh"

namespace halfwave {

// The zero whose addition changes nothing, so that the compiler drops it.
inline constexpr float kNoBias = -0.F;

// Rescale in one multiplication, for an exponent that `is_in_range`.
class RescaleInRange {
 public:
  HW_INLINE explicit RescaleInRange(int exponent) : factor_(power_of_two(exponent)) {}

  HW_INLINE float operator()(float value, float addend) const { return value * factor_ + addend; }

 private:
  float factor_;
};

// The results are sums * 2^exponent + bias.
template <class Scale = Rescale>
class Epilogue {
 public:
  HW_INLINE explicit Epilogue(int exponent, float bias = kNoBias)
      : rescale_(exponent), bias_(bias) {}

  // Not yet rounded, for a kernel that has a gate to apply first.
  HW_INLINE float operator()(float sum) const { return rescale_(sum, bias_); }

  // Gives `write` the results of `Count` neighbouring sums, as `Values`.
  template <Scalar Data, int Count, class Write>
  HW_INLINE void store(const float* sums, Write write) const {
    float results[Count];
    HW_UNROLL
    for (int i = 0; i < Count; ++i) results[i] = (*this)(sums[i]);
    write(Values<Data, Count>::of(results));
  }

 private:
  Scale rescale_;
  float bias_;
};

// Calls `finish` with the quickest epilogue for this exponent.
template <class Finish>
HW_INLINE void with_epilogue(int exponent, float bias, Finish finish) {
  if (is_in_range(exponent)) {
    finish(Epilogue<RescaleInRange>(exponent, bias));
  } else {
    finish(Epilogue<>(exponent, bias));
  }
}

}  // namespace halfwave
