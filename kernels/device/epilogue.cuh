// How every convolution kernel ends: it undoes a tile's scale, adds the bias, rounds to the
// tensor's type and stores. All results pass through here, beside their tile's exponent. A kernel
// says only where they go, since that depends on its layout.
#pragma once

#include "kernels/device/io.cuh"
#include "kernels/device/scaling.cuh"

namespace halfwave {

// The zero whose addition changes nothing, so that the compiler drops it.
inline constexpr float kNoBias = -0.F;

// The results are sums * 2^exponent + bias. One multiplication does if that factor is `InRange`.
template <bool InRange = false>
class Epilogue {
 public:
  HW_INLINE explicit Epilogue(int exponent, float bias = kNoBias)
      : factor_(power_of_two(exponent)), rescale_(exponent), bias_(bias) {}

  // Not yet rounded, for a kernel that has a gate to apply first.
  HW_INLINE float operator()(float sum) const {
    return InRange ? sum * factor_ + bias_ : rescale_(sum, bias_);
  }

  // Gives `write` the results of `Count` neighbouring sums, as `Values`.
  template <Scalar Data, int Count, class Write>
  HW_INLINE void store(const float* sums, Write write) const {
    float results[Count];
    HW_UNROLL
    for (int i = 0; i < Count; ++i) results[i] = (*this)(sums[i]);
    write(Values<Data, Count>::of(results));
  }

 private:
  float factor_;
  Rescale rescale_;
  float bias_;
};

// Calls `finish` with the quickest epilogue for this exponent.
template <class Finish>
HW_INLINE void with_epilogue(int exponent, float bias, Finish finish) {
  if (is_in_range(exponent)) {
    finish(Epilogue<true>(exponent, bias));
  } else {
    finish(Epilogue<false>(exponent, bias));
  }
}

}  // namespace halfwave
