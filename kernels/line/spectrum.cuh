// The spectra that outlast an item: the filter's, and the sum for its gradient.
#pragma once

#include "kernels/device/levels.cuh"
#include "kernels/line/warp_group.cuh"

namespace halfwave {

// A warp's row of a spectrum, in fp32. The true one is `at` times 2^exponent.
template <LineShape S>
struct RowSpectrum {
  static constexpr int kCount = S.row_points() / 128;
  static constexpr int kSlot = 2;

  Numbers at[kCount];
  int exponent = 0;

  HW_INLINE void scale(float factor) {
    HW_UNROLL
    for (int i = 0; i < kCount; ++i) at[i] = scale_each(at[i], factor);
  }

  HW_INLINE float energy() const {
    float sum = 0;
    HW_UNROLL
    for (const Numbers& z : at) sum = add_squares(z, sum);
    return sum;
  }

  // Multiplies by `gain`, and brings the warp group's largest modulus under 2^(top + 1).
  HW_INLINE void normalise(const LineWarpGroup<S>& warp_group, float gain, int top) {
    float peak = 0;
    HW_UNROLL
    for (int i = 0; i < 4 * kCount; ++i) {
      peak = ptx::max_magnitude(
          peak, ptx::magnitude(at[i / 4].re.at[i % 4]) + ptx::magnitude(at[i / 4].im.at[i % 4]));
    }
    const Word own = warp_group.start_max(kSlot, peak * gain);
    warp_group.sync();
    // The limit keeps the factor finite where the spectrum is zero.
    const int shift = greater(scale_exponent(warp_group.finish_max(kSlot, own), top), -100);
    scale(gain * power_of_two(-shift));
    exponent += shift;
  }

  // Gets a sum ready for a term in units of 2^units, and returns that term's factor.
  HW_INLINE float admit(int units) {
    if (units > exponent) {
      scale(power_of_two(exponent - units));
      exponent = units;
    }
    return power_of_two(units - exponent);
  }
};

}  // namespace halfwave
