// What the Toeplitz kernels' host and device code agree on. Compiled for both.
#pragma once

#include "kernels/core/direct_sum.h"
#include "kernels/core/tensor_map.h"

namespace halfwave {

// The part of a tile, or of its window, that is copied. The rest stays zero.
struct CopiedRegion {
  int top = 0;
  int rows = 0;
  int left = 0;
  int columns = 0;
  int vector = 1;          // Neighbouring columns that one instruction moves.
  bool realigned = false;  // Its rows start anywhere: see RealigningMover.

  // Of the copy, which a row that is realigned passes by up to a vector.
  [[nodiscard]] constexpr int overhang() const { return realigned ? vector : 0; }
  [[nodiscard]] constexpr int vectors() const { return divide_up(columns + overhang(), vector); }
  [[nodiscard]] constexpr int turns_across() const { return divide_up(vectors(), 32); }
  // A power of two keeps addresses simple, which counts for less where each vector is shifted.
  [[nodiscard]] constexpr int lanes_across() const {
    int lanes = 1;
    while (lanes < 32 && lanes < vectors()) lanes *= 2;
    return realigned ? lesser(lanes, vectors()) : lanes;
  }
  [[nodiscard]] constexpr int lanes_down() const { return 32 / lanes_across(); }
  [[nodiscard]] constexpr int turns() const {
    return turns_across() * divide_up(rows, lanes_down());
  }
};

// How a warp's tiles, or their windows, lie in shared memory, in bytes. Row groups start an odd
// multiple of 16 bytes apart, so that the same row of eight groups meets no bank conflict.
struct TileLayout {
  int element = 2;
  int group_rows = 1;
  int pitch = 0;
  int skew = 0;
  int tile = 0;
  int part = 0;
  int origin = 0;  // The offset of the first sample that has a place.

  [[nodiscard]] constexpr int offset(int row, int column = 0) const {
    return row * pitch + static_cast<int>(static_cast<unsigned>(row) / group_rows) * skew +
           column * element;
  }
};

// The 16 rows of an mma are 16 groups of neighbouring rows, which a warp takes from a few tiles.
// Each row that it loads then serves a whole group. A line's tile is folded into rows.
struct ToeplitzTiles {
  int group_rows = 1;
  int groups = 16;   // In a tile.
  int blocks = 8;    // Of 8 columns.
  int count = 1;     // That a warp takes at a time.
  int channels = 1;  // Of a block. With several, it reads and writes channels-last tensors.
  // Of a volume. With several, a block has a warp for each tap in depth, and they share the windows
  // of a *stack* of so many planes.
  int planes = 1;

  [[nodiscard]] constexpr bool channels_last() const { return channels > 1; }
  [[nodiscard]] constexpr int rows() const { return groups * group_rows; }
  [[nodiscard]] constexpr int columns() const { return 8 * blocks; }
};

// Channels-last tiles move in squares of 8 pixels by 8 channels. A block moves 32 runs of 8 pixels
// at a time, with all their channels: so many of each tile.
struct SquareGrid {
  static constexpr int kRuns = 32;

  int down = 1;
  int across = 1;
  int turns_down = 0;
  int turns_across = 0;

  constexpr SquareGrid(const CopiedRegion& region, int tiles) {
    for (int wide = 1; wide <= kRuns / tiles; ++wide) {
      const int high = kRuns / tiles / wide;
      const int rounds[2] = {divide_up(region.rows, high), divide_up(region.columns, 8 * wide)};
      if (wide > 1 && (rounds[0] * rounds[1] > turns() || 8 * wide >= 2 * region.columns)) continue;
      down = high;
      across = wide;
      turns_down = rounds[0];
      turns_across = rounds[1];
    }
  }

  [[nodiscard]] constexpr int turns() const { return turns_down * turns_across; }
};

struct ToeplitzShape {
  SumFormat format;
  bool grad_taps = false;
  bool grad_bias = false;  // Only with one part: an infinity has no parts.
  bool repairs = false;    // It makes only what is flagged.
  bool line = false;
  bool whole = false;  // Each item is one tile.
  // That tile is one group of up to 16 x 16, and its padding takes no room and no products.
  bool compact = false;
  bool near_items = false;  // They are whole, and the bytes from one to the next are an int.
  ToeplitzTiles tiles{};
  int depth_taps = 1;  // These two count what a warp has at a time.
  int row_taps = 1;
  int band = 1;      // The blocks of the window that meet one block of the tile.
  int row_step = 1;  // A tile has every so-many-th row: the filter's dilation down.
  CopiedRegion window{};
  CopiedRegion tile{};
  int warps = 1;
  // With channels last: those that one instruction moves, and the windows that are on their way.
  int channel_vector = 1;
  int stages = 0;
  bool bulk_loads = false;  // By the bulk copy engine.
  bool bulk_stores = false;

  [[nodiscard]] constexpr bool channels_last() const { return tiles.channels_last(); }
  [[nodiscard]] constexpr bool stacked() const { return tiles.planes > 1; }
  // The warps of a block that share a channel, and take batches of their own.
  [[nodiscard]] constexpr int workers() const { return warps / tiles.channels / tiles.planes; }

  // What needs fp32 is served as the sum of three bf16 parts, which is exact.
  [[nodiscard]] constexpr int parts() const {
    const bool gated = format.source_gate || format.filter_gate;
    return format.source == Scalar::kFp32 || format.filters != format.source || gated ? 3 : 1;
  }
  // Samples that must be split, or that are not aligned in pairs, pass through registers.
  [[nodiscard]] constexpr bool needs_registers(const CopiedRegion& region) const {
    return parts() > 1 || region.vector == 1;
  }
  // Of a line, a repair takes its taps a chunk at a time, and keeps its tile in fp32.
  static constexpr int kChunkTaps = 128;
  [[nodiscard]] constexpr bool repairs_lines() const { return repairs && line && !grad_taps; }
  [[nodiscard]] constexpr Scalar operand() const {
    return parts() > 1 ? Scalar::kBf16 : format.source;
  }
  // The samples of a tile, as its tensor has them.
  [[nodiscard]] constexpr int height() const { return line ? 1 : tiles.rows(); }
  [[nodiscard]] constexpr int width() const { return tiles.columns() * tiles.rows() / height(); }
  [[nodiscard]] constexpr int window_height() const { return height() + row_taps - 1; }
  [[nodiscard]] constexpr int window_width() const { return width() + 8 * (band - 1); }
  // Of the blocks along a row of the window, those that hold more than padding.
  [[nodiscard]] constexpr Interval live_blocks() const {
    if (!whole || line) return {0, tiles.blocks + band - 1};
    return {window.left / 8, divide_up(window.left + window.columns, 8)};
  }
  [[nodiscard]] constexpr Interval live_rows() const {
    return compact ? Interval{window.top, window.top + window.rows}
                   : Interval{0, row_taps + tiles.group_rows - 1};
  }
  // The 16 x 8 sums that one row of the gradient takes.
  [[nodiscard]] constexpr int fragments() const {
    return compact ? tiles.blocks : divide_up(band, 2);
  }
  // A small filter stays in registers.
  [[nodiscard]] constexpr bool holds_bands() const {
    return !grad_taps && depth_taps == 1 && parts() == 1 && tiles.group_rows > 1 &&
           row_taps * band <= 21;
  }

  [[nodiscard]] constexpr TileLayout layout(int rows, int columns, int element) const {
    TileLayout layout{element, tiles.group_rows, element * (line ? tiles.columns() : columns)};
    const int group = tiles.group_rows * layout.pitch;
    layout.skew = line || group / 16 % 2 == 1 ? 0 : 16;
    // A load of two blocks may pass the end by one.
    const int used = layout.offset(rows - 1, columns) + 16;
    const int next_group = tiles.groups * (group + layout.skew);
    layout.tile = next_group + round_up(greater(used - next_group, 0), 128);
    layout.part = tiles.count * layout.tile;
    return layout;
  }
  [[nodiscard]] constexpr TileLayout window_layout() const {
    if (!compact) return layout(window_height(), window_width() + window.overhang(), 2);
    const Interval live = grad_taps ? Interval{0, 2} : live_blocks();
    TileLayout layout{.pitch = 16 * (live.end - live.first)};
    layout.tile = window.rows * layout.pitch | 16;
    layout.part = tiles.count * layout.tile;
    layout.origin = layout.offset(window.top, 8 * live.first);
    return layout;
  }
  [[nodiscard]] constexpr TileLayout tile_layout() const {
    return layout(height(), width() + tile.overhang(),
                  grad_taps         ? 2
                  : repairs_lines() ? 4
                                    : scalar_bytes(format.result));
  }

  // A warp's memory has its windows, its tiles, and then a word for each place in each row's band:
  // two neighbouring taps, or one tap's gradient.
  [[nodiscard]] constexpr int band_words() const { return 8 * band + 8; }
  // In a stack, each warp has the filter's rows of one depth, and up to two of the windows.
  [[nodiscard]] constexpr int filter_words() const {
    return (stacked() ? 1 : depth_taps) * row_taps * band_words();
  }
  [[nodiscard]] constexpr int window_bytes() const { return parts() * window_layout().part; }
  [[nodiscard]] constexpr int tiles_start() const { return (stacked() ? 2 : 1) * window_bytes(); }
  [[nodiscard]] constexpr int diagonals_pitch() const { return row_taps * 16 * fragments() + 4; }
  [[nodiscard]] constexpr int filter_start() const {
    const int end = tiles_start() + (grad_taps ? parts() : 1) * tile_layout().part;
    // The gradient's diagonals are summed in the place of the first two.
    return greater(end, grad_taps ? 4 * 8 * diagonals_pitch() : 0);
  }
  [[nodiscard]] constexpr int used_bytes() const {
    return filter_start() + 4 * (grad_taps ? 1 : parts()) * filter_words();
  }
  // The rows of a warp's four squares lie in different banks, two channels at a time.
  [[nodiscard]] constexpr int warp_bytes() const {
    return channels_last() ? round_up(used_bytes(), 128) + 64 : used_bytes();
  }
  [[nodiscard]] constexpr int vector_skew() const {
    return channels_last() ? 16 * SquareGrid::kRuns / tiles.channels : 0;
  }

  // After the warps' memory come the stages, which hold channels-last pixels as their tensors do.
  [[nodiscard]] constexpr int box_bytes(const CopiedRegion& region) const {
    return 2 * tiles.channels * region.rows * region.columns;
  }
  [[nodiscard]] constexpr int stage_bytes() const {
    return tiles.count * (box_bytes(window) + (grad_taps ? box_bytes(tile) : 0));
  }
  [[nodiscard]] constexpr int stages_start() const { return warps * warp_bytes(); }
  [[nodiscard]] constexpr int results_start() const {
    return stages_start() + stages * stage_bytes();
  }
  [[nodiscard]] constexpr int mbarriers_start() const {
    return results_start() + (bulk_stores ? tiles.count * box_bytes(tile) : 0);
  }
  [[nodiscard]] constexpr int block_bytes() const {
    return mbarriers_start() + (bulk_loads ? 8 * stages : 0);
  }
};

struct ToeplitzArguments {
  DirectSum sum;
  bool prefetches = false;
  int lead = 0;        // Columns of a window before its first tap, which align it.
  int tap_stride = 1;  // Or -1: a filter is contiguous.
  int depth_dilation = 1;
  int dilation_across = 1;  // The bands have zeros between their taps.
  Divisor taps_across{};
  Divisor tiles_across{};
  Divisor tiles_down{};
  Divisor planes{};  // Or stacks.
  int tiles = 0;     // In a channel.
  // A block's index counts these, from the fastest on, and then the channels. With channels last
  // those come first, so that the parts of a cache line are wanted at about the same time.
  Divisor channel_groups{};
  Divisor slices{};
  Divisor row_chunks{};
  Divisor depth_chunks{};
  void* grad_bias = nullptr;
  // Of the gradients, if there are several slices: each has [channels, taps], and then the bias's.
  float* parts = nullptr;
  TensorMap window_map{};
  TensorMap tile_map{};
};

}  // namespace halfwave
