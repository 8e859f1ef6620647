// Sums the flagged blocks of any convolution directly, and ends at once if there are none.
//
// Where a block is flagged in many channels of a group, they are one matrix product,
// [64 results, terms] [terms, channels].
#pragma once

#include "kernels/device/flagged.cuh"
#include "kernels/device/io.cuh"
#include "kernels/device/reduce.cuh"
#include "kernels/repair/shape.h"

namespace halfwave {

template <RepairShape S>
class Repair {
 public:
  HW_INLINE explicit Repair(const RepairArguments& arguments) : arguments_(arguments) {}

  HW_INLINE void run() const {
    if constexpr (S.shares) {
      repair_units();
    } else {
      constexpr int kWorkers = S.lanes == 32 ? 1 : kWarps;
      const int grid = arguments_.grid;
      FlaggedBlocks flagged(sum_, ptx::block_index() + warp_ % kWorkers * grid, kWorkers * grid);
      for (PlaneBlock own; flagged.next(own, [](const PlaneBlock& /*block*/) { return true; });)
        sum_block(own);
    }
  }

 private:
  using Operands = PlaneSum<S.format, DeviceIo>;
  using Real = typename Operands::Real;
  static constexpr int kSide = Blocks::kSide;
  static constexpr int kWarps = S.kThreads / 32;
  static constexpr int kFewChannels = S.tensor_cores ? 3 : 12;

  // One lane's terms: each `Lanes`-th run of `Run` taps along a row, in every row and channel.
  template <int Lanes, int Run>
  class Terms {
   public:
    HW_INLINE Terms(const RepairArguments& arguments, Interval columns)
        : arguments_(arguments),
          first_(columns.first),
          runs_(divide_up(greater(columns.end - columns.first, 1), Run)) {
      skip(lane() % Lanes);
    }

    HW_INLINE bool exist() const { return summed < arguments_.sum.summed; }

    HW_INLINE void skip(int count = Lanes) {
      run_ += count;
      row_ += run_ / runs_;
      run_ %= runs_;
      summed = static_cast<int>(row_);
      tap.column = first_ + Run * static_cast<int>(run_);
      tap.row = arguments_.row_taps.split(summed);
      tap.depth = arguments_.depth_taps.split(summed);
    }

    int summed = 0;
    Position tap;

   private:
    const RepairArguments& arguments_;
    int first_;
    unsigned runs_;
    unsigned run_ = 0;
    unsigned row_ = 0;
  };

  // A unit takes as long whether many of its channels are flagged or all, so it is units that are
  // shared out evenly, and not the list.
  HW_INLINE void repair_units() const {
    if (sum_.list.length != nullptr && *sum_.list.length == 0) return;
    for (long long index = ptx::block_index(); index < arguments_.units; index += arguments_.grid) {
      int rest = static_cast<int>(index);
      PlaneBlock unit{.block = sum_.blocks.count.split(rest)};
      unit.plane.channel = S.kSharingChannels * arguments_.channel_runs.split(rest);
      unit.plane.group = sum_.groups.split(rest);
      unit.plane.item = rest;
      repair_unit(unit);
    }
  }

  HW_INLINE void repair_unit(const PlaneBlock& unit) const {
    const Flag flags[2] = {flag_of(unit, lane()), flag_of(unit, lane() + 32)};
    const auto having = [&](Flag flag) {
      return ptx::ballot(flags[0] == flag) | 1ULL * ptx::ballot(flags[1] == flag) << 32;
    };
    const unsigned long long spoilt = having(Flag::kSpoilt);
    const bool together = ptx::count_bits(spoilt) + ptx::count_bits(spoilt >> 32) > kFewChannels;
    if (together) multiply(unit);
    unsigned long long alone = having(Flag::kFilterNotFinite) | (together ? 0 : spoilt);
    int turn = unit.block;
    HW_ROLLED
    for (PlaneBlock own = unit; alone != 0; alone >>= 1, ++own.plane.channel) {
      if (alone % 2 == 1 && (S.lanes == 32 || turn++ % kWarps == warp_)) sum_block(own);
    }
  }

  HW_INLINE Flag flag_of(PlaneBlock unit, int channels_on = 0) const {
    unit.plane.channel += channels_on;
    return unit.plane.channel < sum_.made ? sum_.flag(unit.plane, unit.block) : Flag::kRight;
  }

  // `S.lanes` lanes sum each row of the block, and then store one result each.
  HW_INLINE void sum_block(const PlaneBlock& unit) const {
    const Position start =
        sum_.blocks.row_start(sum_.blocks.corner(unit.block), thread_ / S.lanes % kSide);
    const int length = sum_.row_length(start);
    const bool finite = flag_of(unit) == Flag::kSpoilt;
    Real results[divide_up(kSide, S.lanes)] = {};
    const auto for_each_own = [&](auto visit) {
      HW_UNROLL
      for (int i = 0; i < divide_up(kSide, S.lanes); ++i) {
        const int column = i * S.lanes + lane() % S.lanes;
        if (column < length)
          visit(results[i], column, Position{start.depth, start.row, start.column + column});
      }
    };
    for (int part = 0; part < (S.format.power ? sum_.parts : 1); ++part) {
      const Operands operands(sum_, {unit.plane.item, unit.plane.group, unit.plane.channel + part});
      Real sums[kSide] = {};
      if (finite && length > 0) sum_row(operands, start, length, sums);
      HW_UNROLL
      for (Real& sum : sums) sum = over_lanes<S.lanes>(sum, Plus());
      for_each_own([&](Real& result, int column, Position at) {
        Real sum = finite ? 0 : operands.sum_at(at);
        HW_UNROLL
        for (int i = 0; i < kSide; ++i) sum += i == column ? sums[i] : 0;
        result += S.format.power ? sum * sum : sum;
      });
    }
    for_each_own([&](Real result, int /*column*/, Position at) {
      Operands(sum_, unit.plane).store(at, result);
    });
  }

  HW_INLINE void sum_row(const Operands& operands, Position start, int length,
                         Real (&sums)[kSide]) const {
    constexpr int kRun = S.slides ? 8 : 1;
    const Interval columns = sum_.taps_to_sum(sum_.across, {start.column, start.column + length});
    for (Terms<S.lanes, kRun> terms(arguments_, columns); terms.exist(); terms.skip()) {
      Real samples[kSide + kRun - 1] = {};
      Real taps[kRun] = {};
      operands.template gather<S.slides>(terms.summed, start, terms.tap, samples);
      operands.read_taps(terms.summed, terms.tap, taps);
      bool lost = true;
      HW_UNROLL
      for (int i = 0; i < kSide; ++i) {
        Real run = 0;
        HW_UNROLL
        for (int j = 0; j < kRun; ++j) {
          if (terms.tap.column + j < sum_.across.taps) run += samples[i + j] * taps[j];
        }
        sums[i] += run;
        lost &= is_nan(sums[i]);
      }
      if (lost) return;
    }
  }

  // A warp gathers one row of the block and eight of the filters, with a lane for each term.
  HW_INLINE void multiply(const PlaneBlock& unit) const {
    const Position corner = sum_.blocks.corner(unit.block);
    const Position start = sum_.blocks.row_start(corner, warp_);
    const Interval columns = sum_.taps_to_sum(
        sum_.across,
        {corner.column, lesser(corner.column + sum_.blocks.width(), sum_.across.results)});
    const auto operands = [&](int channels_on) {
      return Operands(sum_, {unit.plane.item, unit.plane.group, unit.plane.channel + channels_on});
    };
    Real sums[kOwnSums] = {};
    Terms<32, 1> terms(arguments_, columns);
    Real samples[kSide];
    Real taps[kSide];
    const auto fetch = [&] {
      HW_UNROLL
      for (int i = 0; i < kSide; ++i) samples[i] = taps[i] = 0;
      if (!terms.exist() || terms.tap.column >= sum_.across.taps) return;
      operands(kSide * warp_).read_channels(terms.summed, terms.tap, taps);
      if (sum_.row_length(start) > 0) operands(0).gather(terms.summed, start, terms.tap, samples);
    };
    for (fetch(); ptx::ballot(terms.exist()) != 0; add_step(sums)) {
      ptx::sync_block();
      HW_UNROLL
      for (int i = 0; i < kSide; ++i) {
        put(0, kSide * warp_ + i, samples[i]);
        put(1, kSide * warp_ + i, taps[i]);
      }
      ptx::sync_block();
      terms.skip();
      fetch();
    }
    HW_UNROLL
    for (int i = 0; i < kOwnSums; ++i) {
      const auto [result, channel] = place_of(i);
      Position at = sum_.blocks.row_start(corner, result / kSide);
      if (result % kSide >= sum_.row_length(at) || flag_of(unit, channel) != Flag::kSpoilt)
        continue;
      at.column += result % kSide;
      operands(channel).store(at, sums[i]);
    }
  }

  // The samples are matrix 0 of a step, and the filters matrix 1. For tensor cores they are
  // [64][terms] in 16 bits, and otherwise [terms][64].
  static constexpr int kOwnSums = kSide * kSide * S.kSharingChannels / S.kThreads;
  static constexpr int kRowWords = S.kStepTerms / 2 + 4;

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
  const int thread_ = ptx::thread_index();
  const int warp_ = thread_ / 32;
};

}  // namespace halfwave
