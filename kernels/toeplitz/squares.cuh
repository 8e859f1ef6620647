// Transposes channels-last tiles for a block's warps, which have one channel each. Eight channels
// of eight pixels make a square, and one `ldmatrix` transposes four of those.
#pragma once

#include "kernels/toeplitz/tiles.cuh"

namespace halfwave {

// A warp's part of a region of the block's tiles: in each turn, four squares. Lane 4g + t holds
// row g of square t, which is a pixel on one side of the transposition and a channel on the other.
// A stage has the region as [tiles, rows, columns, channels], and each warp has it from `Start` on.
template <ToeplitzShape S, CopiedRegion Region, TileLayout Layout, int Start>
class SquareMover {
 public:
  HW_INLINE explicit SquareMover(const WarpTiles<S>& own)
      : own_(square(own.warp, lane() % 4)),
        named_(square(own.warp, lane() % 8 / 2)),
        channel_(own.first_channel + own_.channel),
        channels_(own.channels()),
        harmless_(reinterpret_cast<const char*>(own.filter_of(own.warp))) {}

  // Of the lane's squares.
  HW_INLINE int tile() const { return own_.tile; }
  HW_INLINE int channel() const { return channel_; }

  // From a stage to the warps.
  HW_INLINE void deposit(const char* stage) const {
    // Runs of pixels that would meet in the same banks are read in another order.
    const int pixel = named_row() ^ (is_swapped(lane() % 8 / 2) ? 2 : 0);
    for_each_turn([&](int row, int column) {
      Word words[4];
      load_transposed(words, is_in_region(named_, row, column)
                                 ? stage + staged(named_, pixel, row, column)
                                 : harmless_);
      Word pixels[4];
      HW_UNROLL
      for (int i = 0; i < 4; ++i) pixels[i] = is_swapped(lane() % 4) ? words[i ^ 1] : words[i];
      if (is_in_region(own_, row, column))
        store_words<4>(pixels, planar(own_, lane() / 4, row, column));
    });
  }

  // And back.
  HW_INLINE void withdraw(char* stage) const {
    for_each_pixel([&](const Word* channels, int row, int column) {
      if (is_in_region(own_, row, column))
        store_words<4>(channels, stage + staged(own_, lane() / 4, row, column));
    });
  }

  // These two stand in for the bulk copy engine. A warp fetches the squares that it will deposit.
  HW_INLINE void fetch(const TileInTensor& tile, char* stage) const {
    const Samples samples = own_samples(tile);
    for_each_turn([&](int row, int column) {
      if (!is_in_region(own_, row, column)) return;
      HW_UNROLL
      for (int first = 0; first < 8; first += S.channel_vector) {
        ptx::start_copy_of<2 * S.channel_vector>(
            samples.exists({row, column}) & has(first),
            stage + staged(own_, lane() / 4, row, column) + 2 * first,
            samples.global({row, column}) + 2 * first);
      }
    });
  }

  HW_INLINE void send(const TileInTensor& tile) const {
    const Samples samples = own_samples(tile);
    for_each_pixel([&](const Word* channels, int row, int column) {
      const bool wanted = is_in_region(own_, row, column) & samples.exists({row, column});
      HW_UNROLL
      for (int first = 0; first < 8; first += S.channel_vector) {
        ptx::store_if<2 * S.channel_vector>(wanted & has(first), channels + first / 2,
                                            samples.global({row, column}) + 2 * first);
      }
    });
  }

 private:
  using Samples = TileSamples<S.format.source, /*DenseRows=*/false>;
  static constexpr SquareGrid kGrid{Region, S.tiles.count};
  static constexpr int kVectors = S.tiles.channels / 8;

  // Its corner in the region, in the first turn.
  struct Square {
    int tile = 0;
    int row = 0;
    int column = 0;
    int channel = 0;
  };

  static HW_INLINE Square square(unsigned warp, unsigned index) {
    constexpr int kInTile = kGrid.down * kGrid.across;
    const unsigned run = (4 * warp + index) / kVectors % SquareGrid::kRuns;
    return {static_cast<int>(run / kInTile), static_cast<int>(run % kInTile / kGrid.across),
            static_cast<int>(run % kGrid.across * 8), static_cast<int>(index % kVectors * 8)};
  }
  static HW_INLINE bool is_swapped(int index) { return index / kVectors % 2 == 1; }

  // If each lane names this row of the square `named_`, lane 4g + t gets column g of square t.
  static HW_INLINE int named_row() { return lane() / 8 * 2 + lane() % 2; }
  static HW_INLINE void load_transposed(Word* column, const char* row) {
    ptx::load_blocks<true>(column, reinterpret_cast<const Word*>(row));
  }

  template <class Visit>
  static HW_INLINE void for_each_turn(Visit visit) {
    HW_UNROLL
    for (int turn = 0; turn < kGrid.turns(); ++turn)
      visit(turn / kGrid.turns_across * kGrid.down, turn % kGrid.turns_across * 8 * kGrid.across);
  }

  // Visits the lane's pixels, as the warps have their channels.
  template <class Visit>
  HW_INLINE void for_each_pixel(Visit visit) const {
    for_each_turn([&](int row, int column) {
      Word channels[4];
      load_transposed(channels, is_in_region(named_, row, column)
                                    ? planar(named_, named_row(), row, column)
                                    : harmless_);
      visit(channels, row, column);
    });
  }

  // In most turns the compiler can tell.
  static HW_INLINE bool is_in_region(const Square& first, int row, int column) {
    return (S.tiles.count * kGrid.down * kGrid.across == SquareGrid::kRuns ||
            first.tile < S.tiles.count) &
           (row + kGrid.down <= Region.rows || first.row + row < Region.rows) &
           (column + 8 * kGrid.across <= Region.columns || first.column + column < Region.columns);
  }

  static HW_INLINE int staged(const Square& first, int pixel, int row, int column) {
    const int own = (first.tile * Region.rows + first.row) * Region.columns + first.column + pixel;
    return 2 * (own * S.tiles.channels + first.channel) +
           2 * (row * Region.columns + column) * S.tiles.channels;
  }

  static HW_INLINE char* planar(const Square& first, int channel, int row, int column) {
    const int in_group = static_cast<unsigned>(row) % Layout.group_rows;
    return WarpTiles<S>::memory_of(first.channel + channel) + Start - Layout.origin +
           first.tile * Layout.tile +
           Layout.offset(Region.top + first.row + in_group, Region.left + first.column) +
           Layout.offset(row - in_group, column);
  }

  HW_INLINE Samples own_samples(const TileInTensor& tile) const {
    return {tile, Region.top + own_.row, Region.left + own_.column + lane() / 4};
  }
  HW_INLINE bool has(int channel) const { return channel_ + channel < channels_; }

  Square own_;
  Square named_;
  int channel_;
  int channels_;
  const char* harmless_;  // What is read for a square that is not there.
};

}  // namespace halfwave
