// Moves a channels-last tile between main memory and the teams of a group, one channel to each.
//
// Any warp of the group moves any part of the tile. A lane takes two neighbouring pixels, with up
// to 16 bytes of channels each, and transposes them in its registers into one pair of samples for
// each channel. In shared memory each team then finds its own channel as tile.cuh lays it out.
#pragma once

#include "kernels/device/warp_group.cuh"
#include "kernels/plane/memory.h"
#include "kernels/plane/walk.cuh"

namespace halfwave {

// The memory of a group's teams. Those that a warp writes to at once start in different banks.
template <PlaneShape S>
HW_INLINE Word* team_memory(int stream, int channel) {
  constexpr PlaneMemory kMemory(S);
  constexpr unsigned kVector = S.block.channel_vector;
  constexpr int kSkew = S.block.channels > kVector ? 32 * kVector / S.block.channels : 0;
  return ptx::shared_memory() + kMemory.teams +
         (stream * S.block.channels + channel) * kMemory.team_words + channel / kVector * kSkew;
}

// Where band `band` of a team's channel lies, in a tile at `memory`.
template <PlaneSide Side, BlockGrid Grid>
HW_INLINE InShared staged_band(Word* memory, int band) {
  return {memory, band * Grid.blocks * Side.block_words() * 32};
}

// A tile is moved in `Lots` parts. Tiles on one grid give each word of shared memory to the same
// lane and lot, so a lane can send a result and put a source in its place with no barrier between.
template <PlaneShape S, PlaneSide Side, BlockGrid Grid, int Lots = 1>
class Pixels {
 public:
  // `offset` is the tile's place in each team's memory. The group has `channels` of the tensor's.
  HW_INLINE Pixels(const TeamOf<S>& team, int offset, int channels) {
    const unsigned warp = team.channel() * S.team_warps() + team.member();
    const unsigned slot = (32 * warp + lane()) / kVectors % 32;
    channel_ = lane() % kVectors * kVector;
    has_channels_ = kVectors == 1 || channel_ < channels;
    band_ = warp / kVectors / Grid.movers_across;
    block_ = warp / kVectors % Grid.movers_across;
    row_ = 8 * band_ + slot / 4;
    column_ = 8 * block_ + 2 * (slot % 4);
    staged_ = team_memory<S>(team.stream(), channel_) + offset + slot + block_offset(band_, block_);
  }

  // `tile` is of the group's first channel, here and below.
  HW_INLINE void fetch(const PlaneView<Side>& tile, int lot = 0) {
    for_each_turn(lot, [&](int turn, int band, int block) {
      fetched_[turn] = {};
      for_both_pixels(tile, band, block, [&](int pixel, bool inside, char* address) {
        ptx::load_if<kMoveBytes>(inside, fetched_[turn].pixel[pixel], address);
      });
    });
  }

  // Waits for the fetched lot. The group must sync before its teams read it.
  HW_INLINE void deposit(int lot = 0) {
    for_each_turn(lot, [&](int turn, int band, int block) {
      const Pair pair = transposed(fetched_[turn]);
      for_each_word(band, block, [&](Word& staged, int i) { staged = pair.pixel[i % 2][i / 2]; });
    });
  }

  // The group must have synced since its teams wrote the tile.
  HW_INLINE void send(const PlaneView<Side>& tile, int lot = 0) const {
    for_each_turn(lot, [&](int /*turn*/, int band, int block) {
      Pair pair;
      for_each_word(band, block, [&](Word& staged, int i) { pair.pixel[i % 2][i / 2] = staged; });
      pair = transposed(pair);
      for_both_pixels(tile, band, block, [&](int pixel, bool inside, char* address) {
        ptx::store_if<kMoveBytes>(inside, pair.pixel[pixel], address);
      });
    });
  }

 private:
  static constexpr int kVector = S.block.channel_vector;
  static constexpr unsigned kVectors = S.block.channels / kVector;  // In a pixel.
  static constexpr int kMoveBytes = kVector * scalar_bytes(Side.data);
  static constexpr int kBlockWords = Side.block_words();
  static constexpr int kBands = Side.extent.rows / 8;
  static constexpr int kBlocks = Side.extent.columns / 8;
  static constexpr int kTurns = divide_up(Grid.turns(), Lots);  // In a lot.
  static constexpr int kTeamWords = PlaneMemory(S).team_words;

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

  static constexpr int block_offset(int band, int block) {
    return (band * Grid.blocks + block) * kBlockWords * 32;
  }

  // Bands and blocks are counted from this warp's first.
  template <class Visit>
  static HW_INLINE void for_each_turn(int lot, Visit visit) {
    constexpr int kAcross = Grid.turns_across();
    HW_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      const int band = (turn * Lots + lot) / kAcross * Grid.movers_down;
      const int block = (turn * Lots + lot) % kAcross * Grid.movers_across;
      if (band < kBands && block < kBlocks) visit(turn, band, block);
    }
  }

  template <class Visit>
  HW_INLINE void for_both_pixels(const PlaneView<Side>& tile, int band, int block,
                                 Visit visit) const {
    const bool wanted = has_channels_ && tile.exists &&
                        tile.down.holds(row_ + 8 * band, band + Grid.movers_down >= kBands);
    HW_UNROLL
    for (int pixel = 0; pixel < 2; ++pixel) {
      const int column = 8 * block + pixel;
      visit(pixel,
            wanted && tile.across.holds(column_ + column, block + Grid.movers_across >= kBlocks),
            tile.address(row_, column_, 8 * band, column, channel_));
    }
  }

  template <class Visit>
  HW_INLINE void for_each_word(int band, int block, Visit visit) const {
    if (band + Grid.movers_down > kBands && band_ + band >= kBands) return;
    if (block + Grid.movers_across > kBlocks && block_ + block >= kBlocks) return;
    Word* const staged = ptx::opaque_shared(staged_) + block_offset(band, block);
    HW_UNROLL
    for (int i = 0; i < kVector * kBlockWords; ++i) {
      visit(staged[i / kBlockWords * kTeamWords + i % kBlockWords * 32], i);
    }
  }

  bool has_channels_;
  int channel_;
  int band_;
  int block_;
  int row_;
  int column_;
  Word* staged_;
  Pair fetched_[kTurns];
};

// All that a group moves in one step: the result of the step before, and the sources of the next.
template <PlaneShape S, int Lots>
class PixelTraffic {
 public:
  HW_INLINE PixelTraffic(const TeamOf<S>& team, int channels)
      : source_(team, kMemory.staged_source, channels),
        input_(team, kMemory.staged_input, channels),
        result_(team, kMemory.staged_source, channels) {}

  HW_INLINE void fetch(const Sequence<S>& sequence, int place, int lot = 0) {
    source_.fetch(sequence.source.at(place), lot);
    if constexpr (S.pass.grad_taps) input_.fetch(sequence.input.at(place), lot);
  }

  HW_INLINE void deposit(int lot = 0) {
    source_.deposit(lot);
    if constexpr (S.pass.grad_taps) input_.deposit(lot);
  }

  HW_INLINE void send(const Sequence<S>& sequence, int place, int lot = 0) const {
    if constexpr (S.pass.result && S.result.channels_last) {
      result_.send(sequence.result.at(place), lot);
    }
  }

 private:
  static constexpr PlaneMemory kMemory{S};

  Pixels<S, S.source, S.source_grid(), Lots> source_;
  Pixels<S, S.input, S.input_grid(), Lots> input_;
  Pixels<S, S.result, S.source_grid(), Lots> result_;
};

}  // namespace halfwave
