// One worker's share of the blocks that the check has flagged. A whole warp uses it together.
#pragma once

#include "kernels/core/direct_sum.h"
#include "kernels/device/fragment.cuh"

namespace halfwave {

class FlaggedBlocks {
 public:
  // Neighbours in the list mostly share a filter. They go to different workers, unless `together`.
  // With no list, an odd number of workers keeps flags that recur from going to the same few.
  HW_INLINE FlaggedBlocks(const DirectSum& sum, int worker, int workers, bool together = false)
      : sum_(sum),
        next_(worker),
        step_(together ? 1 : workers),
        end_(sum.list.length != nullptr ? *sum.list.length : sum.list.all) {
    if (!together) return;
    const long long share = divide_up<unsigned>(end_, workers);
    next_ = worker * share;
    if (next_ + share < end_) end_ = static_cast<int>(next_ + share);
  }

  // Finds the next that is flagged and `wanted`. The lanes look at 32 at a time.
  template <class Wanted>
  HW_INLINE bool next(PlaneBlock& found, Wanted wanted) {
    while (waiting_ == 0) {
      if (next_ >= end_) return false;
      const long long own = next_ + 1LL * lane() * step_;
      next_ += 32LL * step_;
      bool taken = own < end_;
      if (taken) {
        place_ = sum_.list.length != nullptr ? sum_.list.places[own] : static_cast<int>(own);
        const PlaneBlock block = sum_.block_at(place_);
        taken = (sum_.flag(block.plane, block.block) != Flag::kRight) & wanted(block);
      }
      waiting_ = ptx::ballot(taken);
    }
    found = sum_.block_at(ptx::from_lane(ptx::count_bits(~waiting_ & (waiting_ - 1)), place_));
    waiting_ &= waiting_ - 1;
    return true;
  }

 private:
  const DirectSum& sum_;
  long long next_;
  int step_;
  int end_;
  int place_ = 0;
  Word waiting_ = 0;
};

}  // namespace halfwave
