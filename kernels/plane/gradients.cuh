// The gradients of a channel's taps and bias, summed over its tiles and written after the loop.
#pragma once

#include "kernels/plane/filter.cuh"
#include "kernels/plane/levels.cuh"

namespace halfwave {

// The sum of input times conj(gradient), in the units of its largest term.
template <PlaneShape S>
class TapsGradient {
 public:
  // Gets ready for planes whose products are in units of 2^exponent, and returns their factor.
  HW_INLINE float admit(int exponent) {
    if (exponent > exponent_) {
      HW_UNROLL
      for (auto& sum : sums_) sum.scale(power_of_two(exponent_ - exponent));
      exponent_ = exponent;
    }
    return power_of_two(exponent - exponent_);
  }

  // Takes number i of both spectra. Depth tap j pairs the input with the gradient of j steps ago.
  HW_INLINE void add(int i, const Accumulator& input, const Accumulator& gradient, float factor) {
    const Accumulator share = times(input, factor);
    HW_UNROLL
    for (int tap = kEarlier; tap >= 0; --tap) {
      const Accumulator paired = tap > 0 ? earlier_[greater(tap - 1, 0)].at[i] : gradient;
      sums_[tap].at[i] = multiply_add(share, conjugate(paired), sums_[tap].at[i]);
      if (tap < kEarlier) earlier_[tap].at[i] = paired;
    }
  }

  // Visits each number of the earlier gradients.
  template <class Visit>
  HW_INLINE void for_each_earlier(Visit visit) {
    HW_UNROLL
    for (int i = 0; i < kEarlier * kCount; ++i) visit(earlier_[i / kCount].at[i % kCount]);
  }

  // The whole block calls this, once it has synced and has no further use for its shared memory.
  HW_INLINE void finish(const PlaneWarpGroup<S>& warp_group, const SideTables& tables,
                        const PlaneArguments& arguments, int slice, int channel) {
    constexpr PlaneMemory kMemory(S);
    Word* const scratch = ptx::shared_memory() + kMemory.kReductionWords +
                          warp_group.channel() * kMemory.scratch_words;
    if constexpr (S.block.workers > 1) gather(warp_group, scratch);
    if (warp_group.worker() > 0 || channel >= arguments.channels) return;

    if constexpr (S.pass.levels) {
      // Tiles that are alike have like errors, which add up as they do.
      float energy = 0;
      HW_UNROLL
      for (auto& sum : sums_)
        sum.for_each(
            [&](const Accumulator& z, int) { energy = add_squares(times(z, kSafe), energy); });
      const float total =
          warp_totals<true>({.coherent = energy * kCorrelationEnergy<S> / S.depth_taps});
      store_levels(arguments.taps_levels + 1LL * channel * arguments.terms + arguments.tiles +
                       slice * S.group_warps() + warp_group.member(),
                   norm_of(total, exponent_ + kSafeExponent));
    }

    // One copy of the code serves every depth tap, as they move up in turn.
    for (int plane = 0; plane < arguments.grad_taps.planes; ++plane) {
      write(warp_group, scratch, tables, arguments, channel,
            slice * arguments.grad_taps.item_stride + plane * arguments.grad_taps.plane_stride);
      if constexpr (kEarlier == 0) break;
      HW_UNROLL
      for (int tap = 0; tap < kEarlier; ++tap) sums_[tap] = sums_[tap + 1];
    }
  }

 private:
  using Inverse =
      Ifft<Scalar::kSplit, S.block.warp_tiles, S.fft_rows, S.fft_columns, S.taps.extent.rows, 2>;
  static constexpr int kBelowAll = -1000;
  // The squares of sums that are so much smaller cannot overflow.
  static constexpr int kSafeExponent = 16;
  static constexpr float kSafe = 1.F / (1 << kSafeExponent);
  static constexpr int kCount = SpectrumOf<S>::kCount;
  static constexpr int kEarlier = S.depth_taps - 1;

  // Adds the other workers' sums to the first one's, always in the same order.
  HW_INLINE void gather(const PlaneWarpGroup<S>& warp_group, Word* scratch) {
    warp_group.write_for_channel(kInputSlot, exponent_ - kBelowAll);
    ptx::sync_block();
    admit(static_cast<int>(ptx::warp_max(warp_group.read_for_channel(kInputSlot))) + kBelowAll);

    FragmentArray<Accumulator, kCount, false> shared(scratch + warp_group.member() * kCount *
                                                                   Accumulator::kWords);
    for (int other = 1; other < S.block.workers; ++other) {
      HW_UNROLL
      for (auto& sum : sums_) {
        if (warp_group.worker() == other)
          sum.for_each([&](const Accumulator& z, int i) { shared.put(i, z); });
        ptx::sync_block();
        if (warp_group.worker() == 0) {
          sum.for_each([&](Accumulator& z, int i) {
            const Accumulator addend = shared.get(i);
            HW_UNROLL
            for (int part = 0; part < 4; ++part) z.at[part] += addend.at[part];
          });
        }
        ptx::sync_block();
      }
    }
  }

  HW_INLINE void write(const PlaneWarpGroup<S>& warp_group, Word* scratch, const SideTables& tables,
                       const PlaneArguments& arguments, int channel, long long offset) {
    float peak = 0;
    sums_[0].for_each([&](const Accumulator& z, int /*index*/) { peak = max_modulus(peak, z); });
    const Word own = warp_group.start_max(kTapsSlot, peak);
    warp_group.sync();
    const int shift = scale_exponent(warp_group.finish_max(kTapsSlot, own), kSplitPeakExponent - 1);

    Inverse inverse;
    sums_[0].for_each(
        [&](const Accumulator& z, int i) { inverse.set(i, join(times(z, power_of_two(-shift)))); });
    typename Inverse::Half half(scratch);
    inverse.start(Table<FragmentA<Scalar::kSplit, S.fft_rows>>{tables.up},
                  warp_group.first_warp_tile(), half);
    warp_group.sync();

    const Epilogue<> epilogue(exponent_ + shift - 1, 0);  // Joining doubled.
    const auto store = [&]<PlaneSide Side>(PlaneView<Side> taps) {
      taps.skip(offset, 1);
      Inverse::template finish<Samples<Side>>(
          half, Table<FragmentB<Scalar::kSplit, S.fft_columns>>{tables.back}, warp_group.member(),
          epilogue, [&](int row_block, auto& samples) { samples.store(taps, row_block); });
    };
    constexpr PlaneSide kParts{S.taps.extent, Scalar::kFp32};
    if (arguments.slices == 1) {
      store(PlaneView<S.taps>(arguments.grad_taps, channel));
    } else {
      store(PlaneView<kParts>(arguments.grad_taps, channel));
    }
  }

  SpectrumOf<S> sums_[S.depth_taps];
  SpectrumOf<S> earlier_[greater(kEarlier, 1)];
  int exponent_ = kBelowAll;
};

// The whole block calls this, with each lane's part, once it has synced.
template <PlaneShape S>
HW_INLINE void write_bias_gradient(const PlaneWarpGroup<S>& warp_group, float part,
                                   const PlaneArguments& arguments, int slice, int channel) {
  const auto warp_sum = [](float value) {
    HW_UNROLL
    for (int mask = 16; mask > 0; mask /= 2) value += ptx::shuffle_xor(value, mask);
    return value;
  };
  warp_group.write_for_channel(kSourceSlot, __builtin_bit_cast(Word, warp_sum(part)));
  ptx::sync_block();
  const float total = warp_sum(__builtin_bit_cast(float, warp_group.read_for_channel(kSourceSlot)));
  if (warp_group.channel_member() > 0 || lane() > 0 || channel >= arguments.channels) return;
  const PlaneBatch& bias = arguments.grad_bias;
  if (arguments.slices == 1) {
    store_scalar<S.taps.data>(bias.data, channel, total);
  } else {
    store_scalar<Scalar::kFp32>(bias.data, slice * bias.item_stride + channel, total);
  }
}

}  // namespace halfwave
