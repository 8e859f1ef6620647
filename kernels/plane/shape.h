// What the plane kernels' host and device code agree on. Compiled for both.
#pragma once

#include "kernels/core/scalar.h"
#include "kernels/core/window.h"

namespace halfwave {

// A class of planes: sizes are rounded up to multiples of 8, and the true ones come at run time.
struct PlaneExtent {
  int rows = 0;
  int columns = 0;
  int vector = 1;  // Neighbouring columns that a lane moves with one instruction.

  // A lane holds two columns of each 8x8 block. Any order of columns will do if the tables follow
  // it, so the blocks are gathered in runs within which a lane's columns are neighbours in memory.
  [[nodiscard]] constexpr int run_length(int first_block) const {
    int length = greater(vector / 2, 1);
    while (first_block + length > columns / 8) length /= 2;
    return length;
  }

  // The column of the plane that stands at `slot` of the matrix in registers.
  [[nodiscard]] constexpr int column_at(int slot) const {
    int first = 0;
    while (first + run_length(first) <= slot / 8) first += run_length(first);
    return 8 * first + slot % 8 / 2 * 2 * run_length(first) + 2 * (slot / 8 - first) + slot % 2;
  }

  bool operator==(const PlaneExtent&) const = default;
};

// How a kernel sees one tensor.
struct PlaneSide {
  PlaneExtent extent;
  Scalar data = Scalar::kBf16;
  bool channels_last = false;
  AxisCut deep{};
  AxisCut down{};
  AxisCut across{};
  // A volume's planes pass through one by one. Plane i of a tile is due at step delay + i * every.
  int delay = 0;
  int every = 1;

  // Of the samples of one 8x8 block, in each lane.
  [[nodiscard]] constexpr int block_words() const { return scalar_bytes(data) / 2; }
};

// What one launch computes. Forward and input gradient are one computation, with input and output
// exchanged: both filter a `source` plane into a `result` plane.
struct PlanePass {
  bool backward = false;
  bool result = true;
  bool grad_taps = false;
  bool grad_bias = false;
  bool levels = false;  // It reports those of its tiles.

  static constexpr PlanePass forward() { return {}; }
};

// The constants that a warp keeps in registers. The rest are read from shared memory.
struct TablesInRegisters {
  bool filter = false;
  bool across = false;
  bool down = false;
  bool up = false;
  bool back = false;
};

// A block is `workers` groups of `channels` warp groups. A group works on one tile at a
// time, and each of its warp groups on one channel of that tile.
struct Arrangement {
  int warp_tiles = 1;  // Warp tiles of 16 frequencies across that one warp owns.
  int channels = 1;
  int channel_vector = 1;  // Neighbouring channels that a lane moves with one instruction.
  int workers = 1;
  int blocks_per_multiprocessor = 1;
  TablesInRegisters in_registers{};
  bool tables_in_place = false;  // In main memory, since shared memory has no room for them.
};

// The 8x8 blocks of a channels-last tile, and how many of them a group moves side by side.
struct BlockGrid {
  int row_blocks = 0;
  int blocks = 0;
  int movers_down = 1;
  int movers_across = 1;

  [[nodiscard]] constexpr int turns_across() const { return divide_up(blocks, movers_across); }
  [[nodiscard]] constexpr int turns() const {
    return divide_up(row_blocks, movers_down) * turns_across();
  }
};

struct PlaneShape {
  PlanePass pass;
  Scalar operand = Scalar::kFp16;
  PlaneSide source;  // The input; in the backward pass, the output's gradient.
  PlaneSide result;  // The output; in the backward pass, the input's gradient.
  PlaneSide input;   // Read for the taps' gradient.
  PlaneSide taps;
  int fft_rows = 0;     // A multiple of 8.
  int fft_columns = 0;  // A multiple of 16.
  int depth_taps = 1;
  int steps = 1;  // For each tile.
  int peak_exponent = 0;
  bool same_tables = false;  // Source and input are sampled alike.
  Arrangement block{};

  [[nodiscard]] constexpr bool is_volume() const { return !source.deep.whole(); }
  [[nodiscard]] constexpr int group_warps() const { return fft_columns / 16 / block.warp_tiles; }
  // See KernelCall. Volumes and cut images take long, and gain more from read-only loads.
  [[nodiscard]] constexpr bool starts_early() const {
    return source.channels_last || (!is_volume() && source.down.whole() && source.across.whole());
  }
  [[nodiscard]] constexpr int warp_groups() const { return block.channels * block.workers; }
  [[nodiscard]] constexpr int threads() const { return 32 * group_warps() * warp_groups(); }

  // The result leaves through the memory by which the source came, so the two share a grid.
  [[nodiscard]] constexpr BlockGrid grid(const PlaneExtent& a, const PlaneExtent& b) const {
    const PlaneExtent both{greater(a.rows, b.rows), greater(a.columns, b.columns)};
    const int movers = block.channel_vector * group_warps();
    BlockGrid best{both.rows / 8, both.columns / 8, movers, 1};
    for (int across = 2; across <= movers; ++across) {
      const BlockGrid trial{best.row_blocks, best.blocks, movers / across, across};
      if (movers % across == 0 && trial.turns() < best.turns()) best = trial;
    }
    return best;
  }
  [[nodiscard]] constexpr BlockGrid source_grid() const {
    return grid(source.extent, pass.result && result.channels_last ? result.extent : source.extent);
  }
  [[nodiscard]] constexpr BlockGrid input_grid() const { return grid(input.extent, input.extent); }

  // Registers that hold a lane's part of the next planes, as its warp group will measure them.
  [[nodiscard]] constexpr int fetch_words() const {
    const auto of = [&](const PlaneSide& side) {
      const PlaneExtent& plane = side.extent;
      const int block_words = plane.vector == 1 ? 2 : side.block_words();
      return divide_up(plane.rows / 8, group_warps()) * plane.columns / 8 * block_words;
    };
    return of(source) + (pass.grad_taps ? of(input) : 0);
  }
  // If those are many, the loads wait until the transforms have freed some.
  [[nodiscard]] constexpr bool fetches_late() const {
    return source.channels_last || fetch_words() > 16;
  }

  // Channels-last pixels are moved in so many chunks, spread over a step, and a chunk takes so many
  // registers. Each pixel is a request of its own, so a whole tile at once would stall every warp.
  [[nodiscard]] constexpr int channels_last_chunks() const {
    return channels_last_words(1) > 24 ? 4 : channels_last_words(1) > 12 ? 2 : 1;
  }
  [[nodiscard]] constexpr int channels_last_words(int chunks) const {
    const int turns = divide_up(source_grid().turns(), chunks) +
                      (pass.grad_taps ? divide_up(input_grid().turns(), chunks) : 0);
    return turns * greater(block.channel_vector * source.block_words(), 2);
  }

  [[nodiscard]] constexpr int words(int rows, int columns) const {
    return rows * columns * scalar_bytes(operand) / 4;
  }
};

}  // namespace halfwave
