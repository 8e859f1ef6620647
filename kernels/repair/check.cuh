// The kernels that apply core/noise.h.
#pragma once

#include "kernels/device/io.cuh"
#include "kernels/device/reduce.cuh"
#include "kernels/repair/shape.h"

namespace halfwave {

// The threads that share a filter.
template <CheckShape S>
struct Team {
  static constexpr int kSize = S.team;

  static HW_INLINE int index() {
    return ptx::block_index() * (S.threads() / kSize) + ptx::thread_index() / kSize;
  }
  static HW_INLINE int member() { return ptx::thread_index() & (kSize - 1); }

  template <class Value, class Combine = Plus>
  static HW_INLINE Value total(Value value, Combine combine = {}) {
    return kSize <= 32 ? over_lanes<kSize>(value, combine) : over_block<kSize>(value, combine);
  }
  static HW_INLINE double highest(double value) {
    return total(value, [](double a, double b) { return a < b ? b : a; });
  }
};

// It also empties the list of flags.
template <CheckShape S>
HW_INLINE void describe_filters(const CheckArguments& arguments) {
  ptx::let_next_kernel_start();
  using Real = RealOf<S.format.source>;
  constexpr int kInFlight = S.team == 1024 && S.vector == 1 && sizeof(Real) == 4 ? 16 : 4;
  const Check& check = arguments.check;
  int index = Team<S>::index();
  if (index >= arguments.count) return;
  const PlaneIndex filter = check.sum.list.split_channel(index);
  const SumTensor& filters = check.runs;
  const char* const start = static_cast<const char*>(filters.data) +
                            scalar_bytes(S.format.filters) * filters.offset(filter);
  const unsigned count = check.run_count * check.run_taps.value;
  TapCounts<Real> counts;
  HW_ROLLED
  for (unsigned first = S.vector * Team<S>::member(); first < count;
       first += kInFlight * S.vector * S.team) {
    Real taps[kInFlight * S.vector];
    HW_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const unsigned own = first + i * S.vector * S.team;
      int summed = S.one_run ? 0 : static_cast<int>(own);
      const int tap = S.one_run ? static_cast<int>(own) : check.run_taps.split(summed);
      DeviceIo::load_if<S.format.filters, S.vector>(
          own < count, start, summed * filters.item_stride + tap * filters.strides[2],
          taps + i * S.vector);
    }
    HW_UNROLL
    for (const Real tap : taps) counts.add(tap);
  }
  counts = Team<S>::total(counts);
  if (Team<S>::member() > 0) return;
  static_cast<FilterTraits<Real>*>(check.traits)[Team<S>::index()] =
      counts.template traits<DeviceIo>(check);
  if (Team<S>::index() == 0) *check.sum.list.length = 0;
}

// The whole warp calls this, and adds to the list's length once.
HW_INLINE void add_to_list(const FlagList& list, bool flagged, int place) {
  const Word votes = ptx::ballot(flagged);
  if (votes == 0) return;
  const int first = lane() == 0 ? ptx::atomic_add(list.length, ptx::count_bits(votes)) : 0;
  const int own = ptx::from_lane(0, first) + ptx::count_bits(votes & ((1U << lane()) - 1));
  if (flagged) list.places[own] = place;
}

// The same check, in which the compiler can see what the shape says.
template <CheckShape S>
HW_INLINE Check with_constants(Check check) {
  DirectSum& sum = check.sum;
  sum.blocks.line = S.layout.rank == 1;
  sum.list.channels_last = S.layout.channels_last;
  const auto fix_axis = [](TileAxis& axis, bool exists) {
    if (!exists || !S.layout.tiled) axis.tiles = 1;
    if (!S.layout.interleaved) axis.window.phases = 1;
  };
  fix_axis(check.depth, S.layout.rank == 3);
  fix_axis(check.down, S.layout.rank > 1);
  fix_axis(check.across, true);
  if (S.layout.rank < 3) sum.result.values.strides[0] = 0;
  if (S.layout.rank < 2) sum.blocks.down = Divisor(sum.down.results = 1);
  if (S.layout.depthwise) sum.list.made = Divisor(sum.made = 1);
  if (S.vector > 1) sum.result.values.strides[2] = 1;
  return check;
}

// A thread takes a block, and neighbouring threads read neighbouring memory. They start from the
// end, which the engine has left in L2.
template <CheckShape S>
HW_INLINE void check_blocks(const CheckArguments& arguments) {
  ptx::let_next_kernel_start();
  const Check check = with_constants<S>(arguments.check);
  const DirectSum& sum = check.sum;
  const int place = arguments.count - 1 - ptx::block_index() * S.threads() - ptx::thread_index();
  Flag flag = Flag::kRight;
  if (place >= 0) {
    const auto [plane, block] = sum.block_at(place);
    flag = BlockCheck<S.format, S.vector, DeviceIo>(check, plane, [&] {
             return is_masked_weight<RealOf<S.format.source>>(check);
           }).template flag<S.gating>(sum.blocks.corner(block));
    static_cast<Flag*>(sum.flags.data)[place] = flag;
  }
  add_to_list(sum.list, flag != Flag::kRight, place);
}

// A thread block takes one group of one item. It hands that over to a wider transform, which needs
// finite operands, by clearing its flags.
template <int Threads>
HW_INLINE void choose_stand_ins(const StandInArguments& arguments) {
  ptx::let_next_kernel_start();
  const Check& check = arguments.check;
  const DirectSum& sum = check.sum;
  if (*sum.list.length < arguments.least) return;
  PlaneIndex plane{ptx::block_index()};
  plane.group = sum.groups.split(plane.item);
  const auto for_each = [&](int count, auto visit) {
    for (plane.channel = 0; plane.channel < sum.made; ++plane.channel) {
      HW_UNROLL_4
      for (int i = ptx::thread_index(); i < count; i += Threads) visit(i);
    }
  };
  float flagged = 0;
  for_each(sum.blocks.count.value, [&](int block) {
    const Flag flag = sum.flag(plane, block);
    flagged += flag == Flag::kFilterNotFinite ? -1e30F : flag == Flag::kSpoilt;
  });
  for_each(check.terms, [&](int tile) {
    const auto& levels = *reinterpret_cast<const Levels<float>*>(
        static_cast<const float*>(check.levels.data) + check.levels.offset(plane, {0, 0, tile}));
    flagged += 0 * levels.product + 0 * levels.source;
  });
  if (!(over_block<Threads>(flagged, Plus()) >= arguments.least)) return;
  for_each(sum.blocks.count.value, [&](int block) { sum.flag(plane, block) = Flag::kRight; });
  if (ptx::thread_index() > 0) return;
  arguments.wanted[0] = arguments.wanted[1 + plane.group] = true;
  arguments.wanted[1 + sum.groups.value + ptx::block_index()] = true;
}

// There is no list, and its memory counts the thread blocks that have done their part of a repair.
template <CheckShape S>
HW_INLINE void check_filters(const CheckArguments& arguments) {
  ptx::let_next_kernel_start();
  const DirectSum& sum = arguments.check.sum;
  int index = Team<S>::index();
  if (index >= arguments.count) return;
  PlaneIndex filter = sum.list.split_channel(index);
  filter.item = index;
  const Flag flag = check_filter<S.format, DeviceIo, Team<S>>(arguments.check, filter);
  if (Team<S>::member() > 0) return;
  sum.flag(filter, 0) = flag;
  sum.list.places[Team<S>::index()] = 0;
}

}  // namespace halfwave
