// Moves a channels-last tile between main memory and the warp groups of a group, one channel to
// each.
//
// Any warp of the group moves any part of the tile. A lane takes two neighbouring pixels, with up
// to 16 bytes of channels each, and transposes them in its registers into one pair of samples for
// each channel. In shared memory each warp group then finds its own channel as fragment.cuh lays it
// out.
#pragma once

#include "kernels/plane/memory.h"
#include "kernels/plane/walk.cuh"
#include "kernels/plane/warp_group.cuh"

namespace halfwave {

// The memory of a group's warp groups. Those that a warp writes to at once start in different
// banks.
template <PlaneShape S>
HW_INLINE Word* warp_group_memory(int worker, int channel) {
  constexpr PlaneMemory kMemory(S);
  constexpr unsigned kVector = S.block.channel_vector;
  constexpr int kSkew = S.block.channels > kVector ? 32 * kVector / S.block.channels : 0;
  return ptx::shared_memory() + kMemory.warp_groups +
         (worker * S.block.channels + channel) * kMemory.warp_group_words +
         channel / kVector * kSkew;
}

// Where row block `row_block` of a warp group's channel lies, in a tile at `memory`.
template <PlaneSide Side, BlockGrid Grid>
HW_INLINE InShared staged_row_block(Word* memory, int row_block) {
  return {memory, row_block * Grid.blocks * Side.block_words() * 32};
}

// A tile is moved in `Chunks` parts. Tiles on one grid give each word of shared memory to the same
// lane and chunk, so a lane can send a result and put a source in its place with no barrier
// between.
template <PlaneShape S, PlaneSide Side, BlockGrid Grid, int Chunks = 1>
class ChannelsLastTile {
 public:
  // `offset` is the tile's place in each warp group's memory. The group has `channels` of the
  // tensor's.
  HW_INLINE ChannelsLastTile(const PlaneWarpGroup<S>& warp_group, int offset, int channels) {
    const unsigned warp = warp_group.channel() * S.group_warps() + warp_group.member();
    const unsigned slot = (32 * warp + lane()) / kVectors % 32;
    channel_ = lane() % kVectors * kVector;
    has_channels_ = kVectors == 1 || channel_ < channels;
    row_block_ = warp / kVectors / Grid.movers_across;
    block_ = warp / kVectors % Grid.movers_across;
    row_ = 8 * row_block_ + slot / 4;
    column_ = 8 * block_ + 2 * (slot % 4);
    staged_ = warp_group_memory<S>(warp_group.worker(), channel_) + offset + slot +
              block_offset(row_block_, block_);
  }

  // `tile` is of the group's first channel, here and below.
  HW_INLINE void fetch(const PlaneView<Side>& tile, int chunk = 0) {
    for_each_turn(chunk, [&](int turn, int row_block, int block) {
      fetched_[turn] = {};
      for_both_pixels(tile, row_block, block, [&](int pixel, bool inside, char* address) {
        ptx::load_if<kMoveBytes>(inside, fetched_[turn].pixel[pixel], address);
      });
    });
  }

  // Waits for the fetched chunk. The group must sync before its warp groups read it.
  HW_INLINE void deposit(int chunk = 0) {
    for_each_turn(chunk, [&](int turn, int row_block, int block) {
      const Pair pair = transposed(fetched_[turn]);
      for_each_word(row_block, block,
                    [&](Word& staged, int i) { staged = pair.pixel[i % 2][i / 2]; });
    });
  }

  // The group must have synced since its warp groups wrote the tile.
  HW_INLINE void send(const PlaneView<Side>& tile, int chunk = 0) const {
    for_each_turn(chunk, [&](int /*turn*/, int row_block, int block) {
      Pair pair;
      for_each_word(row_block, block,
                    [&](Word& staged, int i) { pair.pixel[i % 2][i / 2] = staged; });
      pair = transposed(pair);
      for_both_pixels(tile, row_block, block, [&](int pixel, bool inside, char* address) {
        ptx::store_if<kMoveBytes>(inside, pair.pixel[pixel], address);
      });
    });
  }

 private:
  static constexpr int kVector = S.block.channel_vector;
  static constexpr unsigned kVectors = S.block.channels / kVector;  // In a pixel.
  static constexpr int kMoveBytes = kVector * scalar_bytes(Side.data);
  static constexpr int kBlockWords = Side.block_words();
  static constexpr int kRowBlocks = Side.extent.rows / 8;
  static constexpr int kBlocks = Side.extent.columns / 8;
  static constexpr int kTurns = divide_up(Grid.turns(), Chunks);  // In a chunk.
  static constexpr int kWarpGroupWords = PlaneMemory(S).warp_group_words;

  struct Pair {
    Word pixel[2][divide_up(kMoveBytes, 4)] = {};
  };

  // Between two pixels' channels and each channel's two pixels, either way. fp32 needs no help.
  static HW_INLINE Pair transposed(Pair pair) {
    if constexpr (kBlockWords == 1) {
      HW_UNROLL
      for (int i = 0; i < divide_up(kMoveBytes, 4); ++i) {
        const Word first = pair.pixel[0][i];
        const Word second = pair.pixel[1][i];
        pair.pixel[0][i] = (first & 0xffff) | second << 16;
        pair.pixel[1][i] = first >> 16 | (second & 0xffff0000);
      }
    }
    return pair;
  }

  static constexpr int block_offset(int row_block, int block) {
    return (row_block * Grid.blocks + block) * kBlockWords * 32;
  }

  // Row blocks and blocks are counted from this warp's first.
  template <class Visit>
  static HW_INLINE void for_each_turn(int chunk, Visit visit) {
    constexpr int kAcross = Grid.turns_across();
    HW_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      const int row_block = (turn * Chunks + chunk) / kAcross * Grid.movers_down;
      const int block = (turn * Chunks + chunk) % kAcross * Grid.movers_across;
      if (row_block < kRowBlocks && block < kBlocks) visit(turn, row_block, block);
    }
  }

  template <class Visit>
  HW_INLINE void for_both_pixels(const PlaneView<Side>& tile, int row_block, int block,
                                 Visit visit) const {
    const bool wanted =
        has_channels_ && tile.exists &&
        tile.down.holds(row_ + 8 * row_block, row_block + Grid.movers_down >= kRowBlocks);
    HW_UNROLL
    for (int pixel = 0; pixel < 2; ++pixel) {
      const int column = 8 * block + pixel;
      visit(pixel,
            wanted && tile.across.holds(column_ + column, block + Grid.movers_across >= kBlocks),
            tile.address(row_, column_, 8 * row_block, column, channel_));
    }
  }

  template <class Visit>
  HW_INLINE void for_each_word(int row_block, int block, Visit visit) const {
    if (row_block + Grid.movers_down > kRowBlocks && row_block_ + row_block >= kRowBlocks) return;
    if (block + Grid.movers_across > kBlocks && block_ + block >= kBlocks) return;
    Word* const staged = ptx::opaque_shared(staged_) + block_offset(row_block, block);
    HW_UNROLL
    for (int i = 0; i < kVector * kBlockWords; ++i) {
      visit(staged[i / kBlockWords * kWarpGroupWords + i % kBlockWords * 32], i);
    }
  }

  bool has_channels_;
  int channel_;
  int row_block_;
  int block_;
  int row_;
  int column_;
  Word* staged_;
  Pair fetched_[kTurns];
};

// All that a group moves in one step: the result of the step before, and the sources of the next.
template <PlaneShape S, int Chunks>
class ChannelsLastTraffic {
 public:
  HW_INLINE ChannelsLastTraffic(const PlaneWarpGroup<S>& warp_group, int channels)
      : source_(warp_group, kMemory.staged_source, channels),
        input_(warp_group, kMemory.staged_input, channels),
        result_(warp_group, kMemory.staged_source, channels) {}

  HW_INLINE void fetch(const Sequence<S>& sequence, int place, int chunk = 0) {
    source_.fetch(sequence.source.at(place), chunk);
    if constexpr (S.pass.grad_taps) input_.fetch(sequence.input.at(place), chunk);
  }

  HW_INLINE void deposit(int chunk = 0) {
    source_.deposit(chunk);
    if constexpr (S.pass.grad_taps) input_.deposit(chunk);
  }

  HW_INLINE void send(const Sequence<S>& sequence, int place, int chunk = 0) const {
    if constexpr (S.pass.result && S.result.channels_last) {
      result_.send(sequence.result.at(place), chunk);
    }
  }

 private:
  static constexpr PlaneMemory kMemory{S};

  ChannelsLastTile<S, S.source, S.source_grid(), Chunks> source_;
  ChannelsLastTile<S, S.input, S.input_grid(), Chunks> input_;
  ChannelsLastTile<S, S.result, S.source_grid(), Chunks> result_;
};

}  // namespace halfwave
