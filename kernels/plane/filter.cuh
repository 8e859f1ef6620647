// The spectrum of a channel's taps, made once for all its tiles, and the product with it. Split
// operands make it about as accurate as fp32.
#pragma once

#include "kernels/device/real_transform.cuh"
#include "kernels/device/scaling.cuh"
#include "kernels/device/warp_group.cuh"
#include "kernels/plane/io.cuh"
#include "kernels/plane/memory.h"

namespace halfwave {

// The taps' tables are not normalised, so a stage can multiply the peak by 128.
inline constexpr int kSplitPeakExponent = 7;

// All the warps of a channel make it together, strip by strip, in shared memory.
template <PlaneShape S>
class Filter {
 public:
  // The block must sync before `normalise`, and again after it.
  HW_INLINE void make(const TeamOf<S>& team, const PlaneBatch& taps, int channel,
                      const SideTables& tables) {
    exponent_ = scale_exponent(taps_peak(taps, channel), kSplitPeakExponent);
    float peak = 0;
    for (int job = team.channel_member(); job < kJobs; job += team.kChannelWarps) {
      TapsPlane plane{{taps, channel}, power_of_two(-exponent_)};
      if constexpr (kPending > 0) plane.view.skip(job / kStrips, taps.plane_stride);
      Shelf<Strip<Scalar::kSplit, kTaps.columns>, 1, true> across;
      across.template fill<0>(tables.across, job % kStrips);
      const HalfSpectrum<Scalar::kSplit, 1, kTaps.rows, lesser(2, kTaps.rows / 8)> half(across,
                                                                                        plane);
      const Table<Band<Scalar::kSplit, kTaps.rows>> down{tables.down};
      HW_UNROLL
      for (int band = 0; band < kBands; ++band) {
        const Sums z = separate(half.template finish<1, kBands>(down, band).at[0]);
        peak = max_modulus(peak, z);
        z.store({strip_memory(team, job), band * Sums::kWords});
      }
    }
    team.offer_to_channel(kTapsSlot, ptx::warp_max(__builtin_bit_cast(Word, peak)));
  }

  // Scales it so that no product, summed over the depth and joined, raises a norm.
  HW_INLINE void normalise(const TeamOf<S>& team) {
    const int shift = scale_exponent(ptx::warp_max(team.channel_offers(kTapsSlot)), top());
    const float scale = power_of_two(-shift);
    exponent_ += shift - 1;  // Joining doubles.
    own_ = strip_memory(team, team.first_strip());
    if constexpr (S.block.held.filter) {
      HW_UNROLL
      for (int i = 0; i < kHeld; ++i) held_[i] = times(stored(i / kCount, i % kCount), scale);
    } else {
      for (int job = team.channel_member(); job < kJobs; job += team.kChannelWarps) {
        HW_UNROLL
        for (int band = 0; band < kBands; ++band) {
          const InShared place{strip_memory(team, job), band * Sums::kWords};
          Sums z;
          z.load(place);
          times(z, scale).store(place);
        }
      }
    }
  }

  // Takes number i of the newest plane's spectrum, and gives that of the result that it completes.
  // Its products with the other depth taps go to the results that are still pending.
  HW_INLINE Sums apply(int i, const Sums& z) {
    Sums products[S.depth_taps];
    HW_UNROLL
    for (int delay = 0; delay < S.depth_taps; ++delay) {
      const Sums tap = S.pass.backward ? get(delay, i) : conjugate(get(kPending - delay, i));
      products[delay] =
          delay < kPending ? multiply_add(z, tap, pending_[delay].at[i]) : multiply_add(z, tap);
      if (delay > 0) pending_[delay - 1].at[i] = products[delay];
    }
    return join(products[0]);
  }

  // Visits each number of the pending results.
  template <class Visit>
  HW_INLINE void for_each_pending(Visit visit) {
    HW_UNROLL
    for (int i = 0; i < kPending * kCount; ++i) visit(pending_[i / kCount].at[i % kCount]);
  }

  // The true product is what `apply` gives, times 2 to this.
  HW_INLINE int exponent() const { return exponent_; }

 private:
  static constexpr PlaneExtent kTaps = S.taps.extent;
  static constexpr int kStrips = S.period_across / 16;
  static constexpr int kBands = S.period_down / 8;
  static constexpr int kJobs = S.depth_taps * kStrips;
  static constexpr int kCount = SpectrumOf<S>::kCount;
  static constexpr int kHeld = S.block.held.filter ? S.depth_taps * kCount : 1;
  static constexpr int kPending = S.depth_taps - 1;

  static constexpr int top() {
    int exponent = -2;
    for (int planes = 1; planes < S.depth_taps; planes *= 2) --exponent;
    return exponent;
  }

  // Read band by band: a large filter does not fit in registers.
  struct TapsPlane {
    PlaneView<S.taps> view;
    float scale;

    HW_INLINE auto get(int band) const {
      Samples<S.taps> samples;
      samples.load(view, band);
      return samples.template scaled<Scalar::kSplit>(scale);
    }
  };

  static HW_INLINE Word taps_peak(const PlaneBatch& taps, int channel) {
    constexpr int kAtOnce = lesser(S.depth_taps * kTaps.rows * kTaps.columns / 32, 32);
    const int count = taps.planes * taps.rows * taps.columns;
    float peak = 0;
    for (int first = lane(); first < count + lane(); first += 32 * kAtOnce) {
      HW_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const long long at = channel * taps.channel_stride + lesser(first + 32 * i, count - 1);
        peak = ptx::max_magnitude(peak, load_scalar<S.taps.data>(taps.data, at));
      }
    }
    return ptx::warp_max(__builtin_bit_cast(Word, peak));
  }

  static HW_INLINE Word* strip_memory(const TeamOf<S>& team, int job) {
    constexpr PlaneMemory kMemory(S);
    return ptx::shared_memory() + kMemory.filter + team.channel() * kMemory.filter_words +
           job * kBands * Sums::kWords;
  }

  HW_INLINE Sums stored(int plane, int i) const {
    const int strip = plane * kStrips + i % S.block.strips;
    Sums z;
    z.load({own_, (strip * kBands + i / S.block.strips) * Sums::kWords});
    return z;
  }

  HW_INLINE Sums get(int plane, int i) const {
    if constexpr (S.block.held.filter) {
      return held_[plane * kCount + i];
    } else {
      return stored(plane, i);
    }
  }

  Word* own_ = nullptr;
  Sums held_[kHeld];
  SpectrumOf<S> pending_[greater(kPending, 1)];
  int exponent_ = 0;
};

}  // namespace halfwave
