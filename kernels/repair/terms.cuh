// The terms of a direct sum, shared out among lanes.
#pragma once

#include "kernels/device/fragment.cuh"
#include "kernels/repair/shape.h"

namespace halfwave {

// The taps that some results of one plane can meet.
struct Reach {
  Interval planes;
  Interval rows;
  Interval columns;
};

template <SumFormat F>
HW_INLINE Reach reach_of(const DirectSum& sum, Position corner, int rows, int columns) {
  const auto along = [&](const SumAxis& axis, int first, int count) {
    const Interval results{first, lesser(first + count, axis.results)};
    // A stride can leave some of the input's gradient with no terms at all.
    if (!F.plain && sum.knows_filters && axis.meets_only_gaps(results)) return Interval{};
    return sum.taps_to_sum(axis, results);
  };
  return {along(sum.depth, corner.depth, 1), along(sum.down, corner.row, rows),
          along(sum.across, corner.column, columns)};
}

// One of some lanes that share a sum.
struct Sharer {
  int index;
  int count;
};

// One lane's: every so-many-th run of `Run` taps along a row, in every row and channel.
template <int Run>
class Terms {
 public:
  HW_INLINE Terms(const RepairArguments& arguments, Reach reach, Sharer sharer)
      : first_{reach.planes.first, reach.rows.first, reach.columns.first},
        planes_(divisor_for(reach.planes, arguments.depth_taps)),
        rows_(divisor_for(reach.rows, arguments.row_taps)),
        runs_(divide_up(greater(count(reach.columns), 1), Run)),
        channels_(count(reach.planes) > 0 && count(reach.rows) > 0 && count(reach.columns) > 0
                      ? arguments.sum.summed
                      : 0),
        sharers_(sharer.count) {
    skip(sharer.index);
  }

  HW_INLINE bool exist() const { return summed < channels_; }

  HW_INLINE void advance() { skip(sharers_); }

  int summed = 0;
  Position tap;

 private:
  HW_INLINE void skip(int count) {
    run_ += count;
    row_ += run_ / runs_;
    run_ %= runs_;
    summed = static_cast<int>(row_);
    tap.column = first_.column + Run * static_cast<int>(run_);
    tap.row = first_.row + rows_.split(summed);
    tap.depth = first_.depth + planes_.split(summed);
  }

  static HW_INLINE int count(Interval taps) { return taps.end - taps.first; }
  // Only an edge has to make its own.
  static HW_INLINE Divisor divisor_for(Interval taps, Divisor all) {
    return count(taps) == all.value ? all : Divisor(greater(count(taps), 1));
  }

  Position first_;
  Divisor planes_;
  Divisor rows_;
  unsigned runs_;
  int channels_;
  int sharers_;
  unsigned run_ = 0;
  unsigned row_ = 0;
};

// Among those of a cluster, which share out the terms of every sum.
template <RepairShape S>
HW_INLINE int rank_of_block() {
  return static_cast<unsigned>(ptx::block_index()) % S.cluster;
}

}  // namespace halfwave
