// Measures a tile's spectra as they pass through registers, and reports its levels.
#pragma once

#include "kernels/device/levels.cuh"
#include "kernels/plane/arguments.h"
#include "kernels/plane/memory.h"
#include "kernels/plane/warp_group.cuh"

namespace halfwave {

// Separating a spectrum doubles its energy. The taps' tables are not normalised, so the energy of a
// product of two such spectra is 8 / points times that of their correlation.
template <PlaneShape S>
inline constexpr float kCorrelationEnergy = S.fft_rows * S.fft_columns / 8.F;

template <PlaneShape S>
class PlaneLevels {
 public:
  // The planes of a volume's tile meet each other, so its levels are those of the highest.
  HW_INLINE void start_volume() { *this = {}; }

  // Takes this lane's sums over a plane. The warp group must sync before `report`.
  HW_INLINE void measure(const PlaneWarpGroup<S>& warp_group, StepPowers<S.pass.grad_taps> powers) {
    auto& [product, source, input] = powers;
    if constexpr (S.is_volume()) {
      // The products with the depth's taps may cancel. A normalised filter's are under this.
      constexpr float kProducts = kCoherence * kCoherence / (2 * S.depth_taps);
      product.squares += S.depth_taps > 1 ? kProducts * source.squares : 0;
      source = highest_source_ = {highest(highest_source_.squares, source.squares),
                                  highest(highest_source_.fourths, source.fourths)};
    }
    const Energies energies{product.squares, source.squares / 2, input.squares / 2,
                            kCorrelationEnergy<S> * source.coherent() * input.coherent()};
    total_ = warp_totals<S.pass.grad_taps>(energies);
    start_totals(warp_group, totals(), total_);
  }

  HW_INLINE void report(const PlaneWarpGroup<S>& warp_group, const PlaneArguments& arguments,
                        int channel, int tile, const PerSpectrum<int>& exponents) {
    if (warp_group.member() > 0) return;
    const float norm = norm_of(finish_totals(warp_group, totals(), total_), exponents.own());
    if constexpr (S.is_volume()) {
      // The gradient sums over the input's planes. Their squares could overflow.
      const float high = highest(norm_, norm);
      const float low = high > 0 ? (norm_ + norm - high) / high : 0;
      norm_ = lane() & 2 ? high * ptx::square_root(1 + low * low) : high;
    } else {
      norm_ = norm;
    }
    if constexpr (S.pass.result) {
      store_levels(arguments.levels + 1LL * channel * arguments.tiles + tile, norm_,
                   Rescale(exponents.source)(1 << (S.peak_exponent + 1), -0.F));
    }
    if constexpr (S.pass.grad_taps)
      store_levels(arguments.taps_levels + 1LL * channel * arguments.terms + tile, norm_);
  }

 private:
  static HW_INLINE Word* totals() { return ptx::shared_memory() + PlaneMemory::kReductionWords; }

  float total_ = 0;
  Powers<S.pass.grad_taps> highest_source_;
  float norm_ = 0;
};

}  // namespace halfwave
