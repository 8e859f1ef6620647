// The gradients of a channel's taps and bias, summed over its tiles and written after the loop.
#pragma once

#include "kernels/plane/filter.cuh"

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
  HW_INLINE void add(int i, const Sums& input, const Sums& gradient, float factor) {
    const Sums share = times(input, factor);
    HW_UNROLL
    for (int tap = kEarlier; tap >= 0; --tap) {
      const Sums paired = tap > 0 ? earlier_[greater(tap - 1, 0)].at[i] : gradient;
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
  HW_INLINE void finish(const TeamOf<S>& team, const SideTables& tables,
                        const PlaneArguments& arguments, int slice, int channel) {
    constexpr PlaneMemory kMemory(S);
    Word* const scratch =
        ptx::shared_memory() + kMemory.kReductionWords + team.channel() * kMemory.scratch_words;
    if constexpr (S.block.streams > 1) gather(team, scratch);
    if (team.stream() > 0 || channel >= arguments.channels) return;

    // One copy of the code serves every depth tap, as they move up in turn.
    for (int plane = 0; plane < arguments.grad_taps.planes; ++plane) {
      write(team, scratch, tables, arguments, channel,
            slice * arguments.grad_taps.item_stride + plane * arguments.grad_taps.plane_stride);
      if constexpr (kEarlier == 0) break;
      HW_UNROLL
      for (int tap = 0; tap < kEarlier; ++tap) sums_[tap] = sums_[tap + 1];
    }
  }

 private:
  using Inverse = Synthesis<Scalar::kSplit, S.block.strips, S.period_down, S.period_across,
                            S.taps.extent.rows, 2>;
  static constexpr int kBelowAll = -1000;
  static constexpr int kCount = SpectrumOf<S>::kCount;
  static constexpr int kEarlier = S.depth_taps - 1;

  // Adds the other streams' sums to the first one's, always in the same order.
  HW_INLINE void gather(const TeamOf<S>& team, Word* scratch) {
    team.offer_to_channel(kInputSlot, exponent_ - kBelowAll);
    ptx::sync_block();
    admit(static_cast<int>(ptx::warp_max(team.channel_offers(kInputSlot))) + kBelowAll);

    Shelf<Sums, kCount, false> shared(scratch + team.member() * kCount * Sums::kWords);
    for (int other = 1; other < S.block.streams; ++other) {
      HW_UNROLL
      for (auto& sum : sums_) {
        if (team.stream() == other) sum.for_each([&](const Sums& z, int i) { shared.put(i, z); });
        ptx::sync_block();
        if (team.stream() == 0) {
          sum.for_each([&](Sums& z, int i) {
            const Sums addend = shared.get(i);
            HW_UNROLL
            for (int part = 0; part < 4; ++part) z.at[part] += addend.at[part];
          });
        }
        ptx::sync_block();
      }
    }
  }

  HW_INLINE void write(const TeamOf<S>& team, Word* scratch, const SideTables& tables,
                       const PlaneArguments& arguments, int channel, long long offset) {
    float peak = 0;
    sums_[0].for_each([&](const Sums& z, int /*index*/) { peak = max_modulus(peak, z); });
    const Word own = team.offer(kTapsSlot, peak);
    team.sync();
    const int shift = scale_exponent(team.collect(kTapsSlot, own), kSplitPeakExponent - 1);

    Inverse inverse;
    sums_[0].for_each(
        [&](const Sums& z, int i) { inverse.set(i, join(times(z, power_of_two(-shift)))); });
    typename Inverse::Half half(scratch);
    inverse.start(Table<Strip<Scalar::kSplit, S.period_down>>{tables.up}, team.first_strip(), half);
    team.sync();

    const Rescale rescale(exponent_ + shift - 1);  // Joining doubled.
    const auto store = [&]<PlaneSide Side>(PlaneView<Side> taps) {
      taps.skip(offset, 1);
      Inverse::template finish<Samples<Side>>(
          half, Table<Band<Scalar::kSplit, S.period_across>>{tables.back}, team.member(),
          [&](float value) { return rescale(value, 0); },
          [&](int band, auto& samples) { samples.store(taps, band); });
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
HW_INLINE void write_bias_gradient(const TeamOf<S>& team, float part,
                                   const PlaneArguments& arguments, int slice, int channel) {
  const auto warp_sum = [](float value) {
    HW_UNROLL
    for (int mask = 16; mask > 0; mask /= 2) value += ptx::shuffle_xor(value, mask);
    return value;
  };
  team.offer_to_channel(kSourceSlot, __builtin_bit_cast(Word, warp_sum(part)));
  ptx::sync_block();
  const float total = warp_sum(__builtin_bit_cast(float, team.channel_offers(kSourceSlot)));
  if (team.channel_member() > 0 || lane() > 0 || channel >= arguments.channels) return;
  const PlaneBatch& bias = arguments.grad_bias;
  if (arguments.slices == 1) {
    store_scalar<S.taps.data>(bias.data, channel, total);
  } else {
    store_scalar<Scalar::kFp32>(bias.data, slice * bias.item_stride + channel, total);
  }
}

}  // namespace halfwave
