// The warps that work on one plane or line together.
#pragma once

#include "kernels/device/fragment.cuh"

namespace halfwave {

// One of a block's `WarpGroups` groups of `Warps` warps.
template <int Warps, int WarpGroups>
class WarpGroup {
 public:
  // Each reduction has a word of shared memory for each warp.
  static constexpr int kSlotWords = 32;

  // Broadcasting the index tells the compiler that it is the same in all lanes.
  HW_INLINE WarpGroup() : warp_(ptx::from_lane(0, ptx::thread_index() / 32)) {}

  HW_INLINE int index() const { return WarpGroups == 1 ? 0 : warp_ / Warps; }
  HW_INLINE int member() const { return Warps == 1 ? 0 : warp_ % Warps; }
  HW_INLINE int warp() const { return warp_; }

  HW_INLINE void sync() const {
    if constexpr (Warps > 1 && WarpGroups > 1) {
      ptx::sync_threads(1 + index(), 32 * Warps);
    } else if constexpr (Warps > 1) {
      ptx::sync_block();
    }
  }

  // A maximum over the warp group comes in two halves, with a sync between them that can serve
  // other purposes too. Pass what `start_max` returns to `finish_max`.
  HW_INLINE Word start_max(int slot, float magnitude) const {
    const Word own = ptx::warp_max(__builtin_bit_cast(Word, magnitude));
    if (Warps > 1 && lane() == 0) ptx::shared_memory()[slot * kSlotWords + warp_] = own;
    return own;
  }

  HW_INLINE Word finish_max(int slot, Word own) const {
    if constexpr (Warps == 1) return own;
    const int first = slot * kSlotWords + index() * Warps;
    return ptx::warp_max(ptx::shared_memory()[first + lesser(lane(), Warps - 1)]);
  }

 private:
  int warp_;
};

}  // namespace halfwave
