// The warps that work on one plane together.
#pragma once

#include "kernels/device/fragment.cuh"

namespace halfwave {

// One of `WarpGroups` warp groups of `Warps` warps in a block.
template <int Warps, int WarpGroups>
class WarpGroup {
 public:
  // Each reduction has a word of shared memory for each warp.
  static constexpr int kSlotWords = 32;

  // Broadcasting the index tells the compiler that it is the same in all lanes.
  HW_INLINE WarpGroup() : warp_(ptx::from_first_lane(ptx::thread_index() / 32)) {}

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

// The slots of Warp group's reductions.
enum Slot { kSourceSlot, kInputSlot, kTapsSlot };

}  // namespace halfwave
