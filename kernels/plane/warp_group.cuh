// Where a warp stands in a block of the plane kernel.
#pragma once

#include "kernels/device/warp_group.cuh"
#include "kernels/plane/shape.h"

namespace halfwave {

// A warp group in a block of the plane kernel: see Arrangement.
template <PlaneShape S>
class PlaneWarpGroup : public WarpGroup<S.group_warps(), S.warp_groups()> {
 public:
  HW_INLINE int channel() const { return this->index() % kChannels; }
  HW_INLINE int worker() const { return S.block.workers == 1 ? 0 : this->index() / kChannels; }
  HW_INLINE int first_warp_tile() const { return this->member() * S.block.warp_tiles; }

  // The warp groups of one worker.
  HW_INLINE void sync_worker() const {
    if constexpr (S.block.workers == 1) {
      ptx::sync_block();
    } else {
      ptx::sync_threads(15 - worker(), S.threads() / S.block.workers);
    }
  }

  // The warps of one channel, in all the workers. Values pass between them as in `start_max`.
  static constexpr int kChannelWarps = S.block.workers * S.group_warps();

  HW_INLINE int channel_member() const { return worker() * S.group_warps() + this->member(); }

  HW_INLINE void write_for_channel(int slot, Word value) const {
    if (lane() == 0) channel_words(slot)[channel_member()] = value;
  }

  // Lane i gets the value of warp i, and lanes beyond those get 0.
  HW_INLINE Word read_for_channel(int slot) const {
    return lane() < kChannelWarps ? channel_words(slot)[lane()] : 0;
  }

 private:
  static constexpr unsigned kChannels = S.block.channels;

  HW_INLINE Word* channel_words(int slot) const {
    return ptx::shared_memory() + slot * this->kSlotWords + channel() * kChannelWarps;
  }
};

// The slots of WarpGroup's reductions.
enum Slot { kSourceSlot, kInputSlot, kTapsSlot };

}  // namespace halfwave
