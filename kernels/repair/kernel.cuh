// Sums the flagged blocks of any convolution directly, and ends at once if there are none.
// Where a block is flagged in many channels of a group, they are one matrix product.
#pragma once

#include "kernels/device/flagged.cuh"
#include "kernels/repair/product.cuh"

namespace halfwave {

template <RepairShape S>
class Repair {
 public:
  HW_INLINE explicit Repair(const RepairArguments& arguments) : arguments_(arguments) {}

  HW_INLINE void run() const {
    if constexpr (S.shares) {
      if (sum_.list.length != nullptr && *sum_.list.length == 0) return;
      repair_thin_blocks();
      repair_units();
    } else {
      constexpr int kWorkers = S.lanes == 32 ? 1 : kWarps;
      const int grid = arguments_.grid;
      FlaggedBlocks flagged(sum_, ptx::block_index() / S.cluster + warp_ % kWorkers * grid,
                            kWorkers * grid);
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

  // Nearly all of these have a flag in some item and channel, so they are simply taken in turn.
  HW_INLINE void repair_thin_blocks() const {
    const ThinEdges& edges = arguments_.edges;
    HW_ROLLED
    for (int index = ptx::block_index() / S.cluster; index < arguments_.thin_parts();
         index += arguments_.grid) {
      int rest = index;
      const ThinEdges::Part part = edges.part(sum_, rest);
      PlaneBlock unit{planes_at(rest), part.block};
      unit.plane.item *= kSide;
      bool any = false;
      HW_UNROLL
      for (int i = 0; i < 2 * kSide; ++i)
        any |= flag_of(unit, lane() + i % 2 * 32, i / 2) == Flag::kSpoilt;
      if (ptx::ballot(any) != 0 && part.first_position < edges.positions(sum_, part.block))
        UnitProduct<S, true>(arguments_, unit, part.first_position).run();
    }
  }

  // A unit takes as long whether many of its channels are flagged or all, so it is units that are
  // shared out evenly, and not the list. Most have no flag, so each thread looks at one.
  HW_INLINE void repair_units() const {
    Word* const votes = ptx::shared_memory() + S.votes_start();
    const long long step = arguments_.grid;
    for (long long first = ptx::block_index() / S.cluster; first < arguments_.units;
         first += S.kThreads * step) {
      const long long own = first + thread_ * step;
      const Word vote = ptx::ballot(own < arguments_.units && has_work(unit_at(own)));
      ptx::sync_block();
      if (lane() == 0) votes[warp_] = vote;
      ptx::sync_block();
      HW_ROLLED
      for (int warp = 0; warp < kWarps; ++warp) {
        HW_ROLLED
        for (Word left = votes[warp]; left != 0; left &= left - 1)
          repair_unit(unit_at(first + (32 * warp + ptx::count_bits(~left & (left - 1))) * step));
      }
    }
  }

  HW_INLINE PlaneBlock unit_at(long long index) const {
    int rest = static_cast<int>(index);
    const int block = sum_.blocks.count.split(rest);
    return {planes_at(rest), block};
  }

  HW_INLINE PlaneIndex planes_at(int index) const {
    const int channel = S.kSharingChannels * arguments_.channel_runs.split(index);
    const int group = sum_.groups.split(index);
    return {index, group, channel};
  }

  HW_INLINE bool is_thin(const PlaneBlock& unit) const {
    return arguments_.edges.positions(sum_, unit.block) > 0;
  }

  // What is spoilt in a thin block has been repaired already.
  HW_INLINE bool has_work(const PlaneBlock& unit) const {
    const bool thin = is_thin(unit);
    bool any = false;
    for (int i = 0; i < S.kSharingChannels; ++i) {
      const Flag flag = flag_of(unit, i);
      any |= thin ? flag == Flag::kFilterNotFinite : flag != Flag::kRight;
    }
    return any;
  }

  HW_INLINE void repair_unit(const PlaneBlock& unit) const {
    const Flag flags[2] = {flag_of(unit, lane()), flag_of(unit, lane() + 32)};
    const auto having = [&](Flag flag) {
      return ptx::ballot(flags[0] == flag) | 1ULL * ptx::ballot(flags[1] == flag) << 32;
    };
    const unsigned long long spoilt = is_thin(unit) ? 0 : having(Flag::kSpoilt);
    const bool together = ptx::count_bits(spoilt) + ptx::count_bits(spoilt >> 32) > kFewChannels;
    if (together) UnitProduct<S, false>(arguments_, unit).run();
    unsigned long long alone = having(Flag::kFilterNotFinite) | (together ? 0 : spoilt);
    int turn = unit.block;
    HW_ROLLED
    for (PlaneBlock own = unit; alone != 0; alone >>= 1, ++own.plane.channel) {
      if (alone % 2 == 1 && (S.lanes == 32 || turn++ % kWarps == warp_)) sum_block(own);
    }
  }

  HW_INLINE Flag flag_of(PlaneBlock unit, int channels_on = 0, int items_on = 0) const {
    unit.plane.channel += channels_on;
    unit.plane.item += items_on;
    return sum_.flag_if_any(unit.plane, unit.block);
  }

  // A block's rows, rounded up to a power of two. In a cluster, spare warps share their terms.
  HW_INLINE int rows_to_share(Position corner) const {
    const Position extent = sum_.extent_of(corner);
    const int rows = sum_.blocks.line ? divide_up(extent.column, kSide) : extent.row;
    return S.cluster == 1 || rows > 4 ? kSide : rows > 2 ? 4 : rows;
  }

  // `S.lanes` lanes sum each row of the block, and then store one result each.
  HW_INLINE void sum_block(const PlaneBlock& unit) const {
    const Position corner = sum_.blocks.corner(unit.block);
    const int rows = rows_to_share(corner);
    const Position start = sum_.blocks.row_start(corner, thread_ / S.lanes % rows);
    const Sharer sharer{
        (warp_ / rows * S.cluster + rank_of_block<S>()) * S.lanes + lane() % S.lanes,
        kWarps / rows * S.cluster * S.lanes};
    const int length = sum_.row_length(start);
    const bool finite = flag_of(unit) == Flag::kSpoilt;
    // Sums that are not finite are not shared, so a cluster's blocks take them in turn.
    const int owner =
        finite ? 0 : (unit.plane.item ^ unit.plane.channel ^ unit.block) & (S.cluster - 1);
    const bool stores = warp_ < rows && rank_of_block<S>() == owner;
    if (!finite && !stores) return;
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
      if (finite && length > 0) sum_row(operands, start, sharer, sums);
      HW_UNROLL
      for (Real& sum : sums) sum = over_lanes<S.lanes>(sum, Plus());
      for_each_own([&](Real& result, int column, Position at) {
        Real sum = finite ? 0 : operands.sum_at(at);
        HW_UNROLL
        for (int i = 0; i < kSide; ++i) sum += i == column ? sums[i] : 0;
        result += S.format.power ? sum * sum : sum;
      });
    }
    if constexpr (S.cluster > 1) {
      if (finite) results[0] = cluster_total(results[0], rows);
      if (!stores) return;
    }
    for_each_own([&](Real result, int /*column*/, Position at) {
      Operands(sum_, unit.plane).store(at, result);
    });
  }

  HW_INLINE Real cluster_total(Real part, int rows) const {
    Real* const own = reinterpret_cast<Real*>(ptx::shared_memory()) + thread_;
    *own = part;
    ptx::sync_cluster();
    Real total = 0;
    HW_ROLLED
    for (int warp = 0; warp < kWarps && warp_ < rows && rank_of_block<S>() == 0; warp += rows)
      total += over_cluster<S.cluster>(own + 32 * warp);
    ptx::sync_cluster();
    return total;
  }

  HW_INLINE void sum_row(const Operands& operands, Position start, Sharer sharer,
                         Real (&sums)[kSide]) const {
    constexpr int kRun = S.slides ? 8 : 1;
    const Reach reach = reach_of<S.format>(sum_, start, 1, kSide);
    for (Terms<kRun> terms(arguments_, reach, sharer); terms.exist(); terms.advance()) {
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

  const RepairArguments& arguments_;
  const DirectSum& sum_ = arguments_.sum;
  const int thread_ = ptx::thread_index();
  const int warp_ = thread_ / 32;
};

}  // namespace halfwave
