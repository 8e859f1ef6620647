// How the FFT kernels report a tile's levels: see core/noise.h.
#pragma once

#include "kernels/core/levels.h"
#include "kernels/device/complex.cuh"
#include "kernels/device/scaling.cuh"
#include "kernels/device/warp_group.cuh"

namespace halfwave {

// Of some neighbouring numbers of a spectrum. Adding to -0 changes nothing, so the compiler drops
// the default.
HW_INLINE float add_squares(const Accumulator& z, float energy = -0.F) {
  HW_UNROLL
  for (const float part : z.at) energy += part * part;
  return energy;
}

HW_INLINE float add_squares(const Numbers& z, float energy = -0.F) {
  return add_squares(z.im, add_squares(z.re, energy));
}

// A lane's sums over a spectrum. By Cauchy and Schwarz, the product of two spectra has no more
// energy than the product of their `coherent`. Without that, only the first sum is kept.
template <bool Coherent>
struct Powers {
  float squares = 0;
  float fourths = 0;

  template <class Numbers>
  HW_INLINE void add(const Numbers& z) {
    if constexpr (Coherent) {
      add_energy(add_squares(z));
    } else {
      squares = add_squares(z, squares);
    }
  }
  HW_INLINE void add_energy(float energy) {
    squares += energy;
    fourths += energy * energy;
  }
  HW_INLINE float coherent() const { return ptx::square_root(fourths); }
};

// Those of all that a step transforms.
template <bool WithInput>
struct StepPowers {
  Powers<false> product;
  Powers<WithInput> source;
  Powers<WithInput> input;
};

// Of two magnitudes. A NaN wins.
HW_INLINE float highest(float a, float b) {
  const auto bits = [](float value) { return __builtin_bit_cast(Word, value); };
  return bits(a) < bits(b) ? b : a;
}

// Something for each of a tile's spectra. `coherent` bounds the product of source and input.
template <class Value>
struct PerSpectrum {
  Value product{};
  Value source{};
  Value input{};
  Value coherent{};

  // Lane i works on the member i % 4.
  HW_INLINE Value own() const {
    return lane() & 2 ? (lane() & 1 ? coherent : input) : (lane() & 1 ? source : product);
  }
};

// Sums of squares.
using Energies = PerSpectrum<float>;

// Each lane gets the warp's total of its own member, for little more than one reduction's shuffles.
template <bool WithInput>
HW_INLINE float warp_totals(const Energies& energies) {
  const auto trade = [](float low, float high, int mask) {
    return (lane() & mask ? high : low) + ptx::shuffle_xor(lane() & mask ? low : high, mask);
  };
  float total = trade(energies.product, energies.source, 1);
  if constexpr (WithInput) total = trade(total, trade(energies.input, energies.coherent, 1), 2);
  HW_UNROLL
  for (int mask = WithInput ? 4 : 2; mask < 32; mask *= 2) total += ptx::shuffle_xor(total, mask);
  return total;
}

// A warp group's totals come in two halves, as its maxima do, through 4 words for each warp.
template <int Warps, int WarpGroups>
HW_INLINE void start_totals(const WarpGroup<Warps, WarpGroups>& group, Word* shared, float own) {
  if (Warps > 1 && lane() < 4) shared[4 * group.warp() + lane()] = __builtin_bit_cast(Word, own);
}

template <int Warps, int WarpGroups>
HW_INLINE float finish_totals(const WarpGroup<Warps, WarpGroups>& group, const Word* shared,
                              float own) {
  if constexpr (Warps == 1) return own;
  float total = 0;
  HW_UNROLL
  for (int i = 0; i < Warps; ++i)
    total += __builtin_bit_cast(float, shared[4 * (group.index() * Warps + i) + lane() % 4]);
  return total;
}

// From a lane's total, whose spectrum is in units of 2^exponent.
HW_INLINE float norm_of(float total, int exponent) {
  return Rescale(exponent)(ptx::square_root(total), -0.F);
}

// Each takes the norm that the lane has made.
HW_INLINE void store_levels(Levels<float>* levels, float norm, float peak) {
  if (lane() < 3) reinterpret_cast<float*>(levels)[lane()] = lane() == 2 ? peak : norm;
}

HW_INLINE void store_levels(TapsLevels<float>* levels, float norm) {
  if (lane() >= 1 && lane() < 4) reinterpret_cast<float*>(levels)[lane() - 1] = norm;
}

}  // namespace halfwave
