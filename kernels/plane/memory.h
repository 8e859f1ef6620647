// The plane kernel's shared memory. Compiled for host and device.
#pragma once

#include "kernels/plane/shape.h"

namespace halfwave {

// Where things lie in a block's shared memory, in words.
struct PlaneMemory {
  // A word for each warp in each of three reductions comes first, and then a warp group's totals.
  static constexpr int kReductionWords = 3 * 32;

  constexpr explicit PlaneMemory(const PlaneShape& shape) {
    const PlanePass& pass = shape.pass;
    const TablesInRegisters& in_registers = shape.block.in_registers;
    int next = kReductionWords + (shape.group_warps() > 1 ? shape.threads() / 8 : 0);
    const auto table = [&](bool stored, int rows, int columns) {
      const int start = next;
      if (stored && !shape.block.tables_in_place) next += shape.words(rows, columns);
      return start;
    };
    const bool own_tables = pass.grad_taps && !shape.same_tables;
    const int result_rows = round_up(shape.result.extent.rows, 16);
    source_across = table(!in_registers.across, shape.fft_columns, shape.source.extent.columns);
    source_down = table(!in_registers.down, shape.fft_rows, shape.source.extent.rows);
    input_across =
        table(own_tables && !in_registers.across, shape.fft_columns, shape.input.extent.columns);
    input_down = table(own_tables && !in_registers.down, shape.fft_rows, shape.input.extent.rows);
    up = table(pass.result && !in_registers.up, result_rows, shape.fft_rows);
    back = table(pass.result && !in_registers.back, shape.result.extent.columns, shape.fft_columns);

    // A filter that goes on to registers leaves its place to the warp groups.
    const int spectrum = shape.fft_rows * shape.fft_columns;
    filter = next;
    filter_words = pass.result ? shape.depth_taps * spectrum : 0;
    const int filter_end = filter + shape.block.channels * filter_words;
    warp_groups = in_registers.filter ? filter : filter_end;

    // A warp group of one warp keeps its planes in registers.
    const auto shared = [&](int rows, int columns) {
      return shape.group_warps() == 1 ? 0 : shape.words(rows, columns);
    };
    const auto staged = [&](const BlockGrid& grid) {
      return 32 * grid.row_blocks * grid.blocks * shape.source.block_words();
    };
    const PlaneExtent& input = shape.input.extent;
    warp_group_input = shared(shape.source.extent.rows, shape.source.extent.columns);
    warp_group_half = warp_group_input + (pass.grad_taps ? shared(input.rows, input.columns) : 0);
    warp_group_words = warp_group_half + (pass.result ? shared(result_rows, shape.fft_columns) : 0);
    if (shape.source.channels_last) {
      staged_source = warp_group_words;
      staged_input = staged_source + staged(shape.source_grid());
      warp_group_words = staged_input + (pass.grad_taps ? staged(shape.input_grid()) : 0) +
                         (shape.block.channels > shape.block.channel_vector ? 32 : 0);
    }

    // After the loop, all of it is free to sum the workers' spectra, and to transform the sum.
    const int half = shape.group_warps() == 1 ? 0 : round_up(shape.taps.extent.rows, 16);
    scratch_words = pass.grad_taps
                        ? greater(shape.block.workers > 1 ? spectrum : 0, half * shape.fft_columns)
                        : 0;
    bytes = 4 * greater(greater(filter_end, warp_groups + shape.warp_groups() * warp_group_words),
                        kReductionWords + shape.block.channels * scratch_words);
  }

  int source_across = 0;
  int source_down = 0;
  int input_across = 0;
  int input_down = 0;
  int up = 0;
  int back = 0;
  int filter = 0;
  int filter_words = 0;  // For each channel.
  int warp_groups = 0;
  // A warp group's memory starts with its source.
  int warp_group_input = 0;
  int warp_group_half = 0;
  int staged_source = 0;  // And result.
  int staged_input = 0;
  int warp_group_words = 0;
  int scratch_words = 0;  // For each channel.
  int bytes = 0;
};

}  // namespace halfwave
