// The spectrum of a channel's taps, made once for all its tiles, and the product with it. Split
// operands make it about as accurate as fp32.
#pragma once

#include "kernels/device/real_transform.cuh"
#include "kernels/device/scaling.cuh"
#include "kernels/plane/io.cuh"
#include "kernels/plane/memory.h"
#include "kernels/plane/tables.cuh"
#include "kernels/plane/warp_group.cuh"

namespace halfwave {

template <PlaneShape S>
using SpectrumOf = Spectrum<S.block.warp_tiles, S.fft_rows>;

// The taps' tables are not normalised, so a stage can multiply the peak by 128.
inline constexpr int kSplitPeakExponent = 7;

// All the warps of a channel make it together, warp tile by warp tile, in shared memory.
template <PlaneShape S>
class Filter {
 public:
  // The block must sync before `normalise`, and again after it.
  HW_INLINE void make(const PlaneWarpGroup<S>& warp_group, const PlaneBatch& taps, int channel,
                      const SideTables& tables) {
    exponent_ = scale_exponent(taps_peak(taps, channel), kSplitPeakExponent);
    float peak = 0;
    for (int job = warp_group.channel_member(); job < kJobs; job += warp_group.kChannelWarps) {
      TapsPlane plane{{taps, channel}, power_of_two(-exponent_)};
      if constexpr (kPending > 0) plane.view.skip(job / kWarpTiles, taps.plane_stride);
      FragmentArray<FragmentA<Scalar::kSplit, kTaps.columns>, 1, true> across;
      across.template fill<0>(tables.across, job % kWarpTiles);
      const HalfSpectrum<Scalar::kSplit, 1, kTaps.rows, lesser(2, kTaps.rows / 8)> half(across,
                                                                                        plane);
      const Table<FragmentB<Scalar::kSplit, kTaps.rows>> down{tables.down};
      HW_UNROLL
      for (int row_block = 0; row_block < kRowBlocks; ++row_block) {
        const Accumulator z = separate(half.template finish<1, kRowBlocks>(down, row_block).at[0]);
        peak = max_modulus(peak, z);
        z.store({warp_tile_memory(warp_group, job), row_block * Accumulator::kWords});
      }
    }
    warp_group.write_for_channel(kTapsSlot, ptx::warp_max(__builtin_bit_cast(Word, peak)));
  }

  // Scales it so that no product, summed over the depth and joined, raises a norm.
  HW_INLINE void normalise(const PlaneWarpGroup<S>& warp_group) {
    const int shift = scale_exponent(ptx::warp_max(warp_group.read_for_channel(kTapsSlot)), top());
    const float scale = power_of_two(-shift);
    exponent_ += shift - 1;  // Joining doubles.
    own_ = warp_tile_memory(warp_group, warp_group.first_warp_tile());
    if constexpr (S.block.in_registers.filter) {
      HW_UNROLL
      for (int i = 0; i < kRegisterCount; ++i)
        registers_[i] = times(stored(i / kCount, i % kCount), scale);
    } else {
      for (int job = warp_group.channel_member(); job < kJobs; job += warp_group.kChannelWarps) {
        HW_UNROLL
        for (int row_block = 0; row_block < kRowBlocks; ++row_block) {
          const InShared place{warp_tile_memory(warp_group, job), row_block * Accumulator::kWords};
          Accumulator z;
          z.load(place);
          times(z, scale).store(place);
        }
      }
    }
  }

  // Takes number i of the newest plane's spectrum, and gives that of the result that it completes.
  // Its products with the other depth taps go to the results that are still pending.
  HW_INLINE Accumulator apply(int i, const Accumulator& z) {
    Accumulator products[S.depth_taps];
    HW_UNROLL
    for (int delay = 0; delay < S.depth_taps; ++delay) {
      const Accumulator tap = S.pass.backward ? get(delay, i) : conjugate(get(kPending - delay, i));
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
  static constexpr int kWarpTiles = S.fft_columns / 16;
  static constexpr int kRowBlocks = S.fft_rows / 8;
  static constexpr int kJobs = S.depth_taps * kWarpTiles;
  static constexpr int kCount = SpectrumOf<S>::kCount;
  static constexpr int kRegisterCount = S.block.in_registers.filter ? S.depth_taps * kCount : 1;
  static constexpr int kPending = S.depth_taps - 1;

  static constexpr int top() {
    int exponent = -2;
    for (int planes = 1; planes < S.depth_taps; planes *= 2) --exponent;
    return exponent;
  }

  // Read row block by row block: a large filter does not fit in registers.
  struct TapsPlane {
    PlaneView<S.taps> view;
    float scale;

    HW_INLINE auto get(int row_block) const {
      Samples<S.taps> samples;
      samples.load(view, row_block);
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

  static HW_INLINE Word* warp_tile_memory(const PlaneWarpGroup<S>& warp_group, int job) {
    constexpr PlaneMemory kMemory(S);
    return ptx::shared_memory() + kMemory.filter + warp_group.channel() * kMemory.filter_words +
           job * kRowBlocks * Accumulator::kWords;
  }

  HW_INLINE Accumulator stored(int plane, int i) const {
    const int warp_tile = plane * kWarpTiles + i % S.block.warp_tiles;
    Accumulator z;
    z.load({own_, (warp_tile * kRowBlocks + i / S.block.warp_tiles) * Accumulator::kWords});
    return z;
  }

  HW_INLINE Accumulator get(int plane, int i) const {
    if constexpr (S.block.in_registers.filter) {
      return registers_[plane * kCount + i];
    } else {
      return stored(plane, i);
    }
  }

  Word* own_ = nullptr;
  Accumulator registers_[kRegisterCount];
  SpectrumOf<S> pending_[greater(kPending, 1)];
  int exponent_ = 0;
};

}  // namespace halfwave
