// The warps that work on one plane together.
#pragma once

#include "kernels/device/fragment.cuh"

namespace halfwave {

// One of `Teams` teams of `Warps` warps in a block.
template <int Warps, int Teams>
class Team {
 public:
  // Each reduction has a word of shared memory for each warp.
  static constexpr int kSlotWords = 32;

  // Broadcasting the index tells the compiler that it is the same in all lanes.
  HW_INLINE Team() : warp_(ptx::from_first_lane(ptx::thread_index() / 32)) {}

  HW_INLINE int index() const { return Teams == 1 ? 0 : warp_ / Warps; }
  HW_INLINE int member() const { return Warps == 1 ? 0 : warp_ % Warps; }
  HW_INLINE int warp() const { return warp_; }

  HW_INLINE void sync() const {
    if constexpr (Warps > 1 && Teams > 1) {
      ptx::sync_threads(1 + index(), 32 * Warps);
    } else if constexpr (Warps > 1) {
      ptx::sync_block();
    }
  }

  // A maximum over the team comes in two halves, with a sync between them that can serve other
  // purposes too. Pass what `offer` returns to `collect`.
  HW_INLINE Word offer(int slot, float magnitude) const {
    const Word own = ptx::warp_max(__builtin_bit_cast(Word, magnitude));
    if (Warps > 1 && lane() == 0) ptx::shared_memory()[slot * kSlotWords + warp_] = own;
    return own;
  }

  HW_INLINE Word collect(int slot, Word own) const {
    if constexpr (Warps == 1) return own;
    const int first = slot * kSlotWords + index() * Warps;
    return ptx::warp_max(ptx::shared_memory()[first + lesser(lane(), Warps - 1)]);
  }

 private:
  int warp_;
};

// A team in a block of the plane kernel: see Arrangement.
template <PlaneShape S>
class TeamOf : public Team<S.team_warps(), S.teams()> {
 public:
  HW_INLINE int channel() const { return this->index() % kChannels; }
  HW_INLINE int stream() const { return S.block.streams == 1 ? 0 : this->index() / kChannels; }
  HW_INLINE int first_strip() const { return this->member() * S.block.strips; }

  // The teams of one stream.
  HW_INLINE void sync_group() const {
    if constexpr (S.block.streams == 1) {
      ptx::sync_block();
    } else {
      ptx::sync_threads(15 - stream(), S.threads() / S.block.streams);
    }
  }

  // The warps of one channel, in all the streams. Values pass between them as in `offer`.
  static constexpr int kChannelWarps = S.block.streams * S.team_warps();

  HW_INLINE int channel_member() const { return stream() * S.team_warps() + this->member(); }

  HW_INLINE void offer_to_channel(int slot, Word value) const {
    if (lane() == 0) channel_words(slot)[channel_member()] = value;
  }

  // Lane i gets the value of warp i, and lanes beyond those get 0.
  HW_INLINE Word channel_offers(int slot) const {
    return lane() < kChannelWarps ? channel_words(slot)[lane()] : 0;
  }

 private:
  static constexpr unsigned kChannels = S.block.channels;

  HW_INLINE Word* channel_words(int slot) const {
    return ptx::shared_memory() + slot * this->kSlotWords + channel() * kChannelWarps;
  }
};

// The slots of Team's reductions.
enum Slot { kSourceSlot, kInputSlot, kTapsSlot };

}  // namespace halfwave
