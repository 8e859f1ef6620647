// A unit's direct sums as one matrix product, [64 results, terms] [terms, channels].
//
// The results are a block of one item. A thin block would leave most of them idle, so
// there they are eight of its positions in each of eight items.
#pragma once

#include "kernels/device/io.cuh"
#include "kernels/device/reduce.cuh"
#include "kernels/repair/terms.cuh"

namespace halfwave {

template <RepairShape S, bool Thin>
class UnitProduct {
 public:
  // Of a thin block, it takes the positions from `first_position` on.
  HW_INLINE UnitProduct(const RepairArguments& arguments, const PlaneBlock& unit,
                        int first_position = 0)
      : arguments_(arguments), unit_(unit), first_position_(first_position) {}

  // Stores the results that are flagged as spoilt.
  HW_INLINE void run() const {
    Real sums[kOwnSums] = {};
    multiply(sums);
    if constexpr (S.cluster == 1) {
      HW_UNROLL
      for (int i = 0; i < kOwnSums; ++i) store(i, sums[i]);
    } else {
      Real* const own = matrix(0) + thread_;
      ptx::sync_block();
      HW_UNROLL
      for (int i = 0; i < kOwnSums; ++i) own[i * S.kThreads] = sums[i];
      ptx::sync_cluster();
      HW_ROLLED
      for (int i = rank_of_block<S>(); i < kOwnSums; i += S.cluster)
        store(i, over_cluster<S.cluster>(own + i * S.kThreads));
      ptx::sync_cluster();
    }
  }

 private:
  using Operands = PlaneSum<S.format, DeviceIo>;
  using Real = typename Operands::Real;
  static constexpr int kSide = Blocks::kSide;
  static constexpr int kOwnSums = kSide * kSide * S.kSharingChannels / S.kThreads;
  static constexpr int kRowWords = S.kStepTerms / 2 + 4;

  // The position at which a run of eight results starts. It goes along a row, or through the items.
  HW_INLINE Position start_of(int run) const {
    if constexpr (!Thin) return sum_.blocks.row_start(corner_, run);
    const int position = first_position_ + run;
    const int columns = sum_.extent_of(corner_).column;
    return {corner_.depth, corner_.row + position / columns, corner_.column + position % columns};
  }
  HW_INLINE bool exists(Position at) const {
    return at.row < corner_.row + kSide && sum_.row_length(at) > 0;
  }

  // A warp gathers eight of the results and eight of the filters, with a lane for each term.
  HW_INLINE void multiply(Real (&sums)[kOwnSums]) const {
    const Position start = start_of(warp_);
    const auto operands = [&](int channels_on) {
      const PlaneIndex plane = unit_.plane;
      return Operands(sum_, {plane.item, plane.group, plane.channel + channels_on});
    };
    Terms<1> terms(arguments_, reach_of<S.format>(sum_, corner_, kSide, sum_.blocks.width()),
                   {32 * rank_of_block<S>() + lane(), 32 * S.cluster});
    Real samples[kSide];
    Real taps[kSide];
    const auto fetch = [&] {
      HW_UNROLL
      for (int i = 0; i < kSide; ++i) samples[i] = taps[i] = 0;
      if (!terms.exist()) return;
      operands(kSide * warp_).read_channels(terms.summed, terms.tap, taps);
      if (!exists(start)) return;
      if constexpr (Thin) {
        operands(0).gather_items(terms.summed, start, terms.tap, samples);
      } else {
        operands(0).gather(terms.summed, start, terms.tap, samples);
      }
    };
    for (fetch(); ptx::ballot(terms.exist()) != 0; add_step(sums)) {
      ptx::sync_block();
      HW_UNROLL
      for (int i = 0; i < kSide; ++i) {
        put(0, kSide * warp_ + i, samples[i]);
        put(1, kSide * warp_ + i, taps[i]);
      }
      ptx::sync_block();
      terms.advance();
      fetch();
    }
  }

  HW_INLINE void store(int index, Real total) const {
    const auto [result, channel] = place_of(index);
    Position at = start_of(result / kSide);
    PlaneIndex plane = unit_.plane;
    plane.channel += channel;
    (Thin ? plane.item : at.column) += result % kSide;
    if (exists(at) && sum_.flag_if_any(plane, unit_.block) == Flag::kSpoilt)
      Operands(sum_, plane).store(at, total);
  }

  // The samples are matrix 0 of a step, and the filters matrix 1. For tensor cores they are
  // [64][terms] in 16 bits, and otherwise [terms][64].
  static HW_INLINE Real* matrix(int which) {
    return reinterpret_cast<Real*>(ptx::shared_memory()) + which * S.kStepTerms * S.kPitch;
  }

  static HW_INLINE void put(int which, int row, Real value) {
    if constexpr (S.tensor_cores) {
      store_scalar<S.format.source>(matrix(which), 2 * kRowWords * row + lane(), value);
    } else {
      matrix(which)[lane() * S.kPitch + row] = value;
    }
  }

  struct Place {
    int result;
    int channel;
  };

  HW_INLINE Place place_of(int sum) const {
    if (!S.tensor_cores) return {thread_ % 64, thread_ / 64 * kOwnSums + sum};
    return {warp_ % 4 * 16 + sum / 2 % 2 * 8 + lane() / 4,
            warp_ / 4 * 32 + sum / 4 * 8 + lane() % 4 * 2 + sum % 2};
  }

  // A step is summed apart, so that long sums keep their accuracy.
  HW_INLINE void add_step(Real (&sums)[kOwnSums]) const {
    Real step[kOwnSums] = {};
    if constexpr (S.tensor_cores) {
      const auto row = [](int which, int first) {
        return reinterpret_cast<const Word*>(matrix(which)) + (first + lane() % 16) * kRowWords +
               lane() / 16 * 4;
      };
      HW_UNROLL
      for (int i = 0; i < 4; ++i) {
        Word samples[4], taps[4];
        ptx::load_blocks<false>(samples, row(0, warp_ % 4 * 16) + i % 2 * 8);
        ptx::load_blocks<false>(taps, row(1, warp_ / 4 * 32 + i / 2 * 16) + i % 2 * 8);
        HW_UNROLL
        for (int half = 0; half < 2; ++half) {
          const Word filters[2] = {taps[half], taps[half + 2]};
          ptx::mma<S.format.source, 16>(step + i / 2 * 8 + 4 * half, samples, filters);
        }
      }
    } else {
      const auto [result, first_channel] = place_of(0);
      HW_UNROLL_4
      for (int term = 0; term < S.kStepTerms; ++term) {
        const Real sample = matrix(0)[term * S.kPitch + result];
        HW_UNROLL
        for (int i = 0; i < kOwnSums; ++i)
          step[i] += sample * matrix(1)[term * S.kPitch + first_channel + i];
      }
    }
    HW_UNROLL
    for (int i = 0; i < kOwnSums; ++i) sums[i] += step[i];
  }

  const RepairArguments& arguments_;
  const DirectSum& sum_ = arguments_.sum;
  const PlaneBlock unit_;
  const Position corner_ = sum_.blocks.corner(unit_.block);
  const int first_position_;
  const int thread_ = ptx::thread_index();
  const int warp_ = thread_ / 32;
};

}  // namespace halfwave
