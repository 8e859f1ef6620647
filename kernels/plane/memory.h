// The plane kernel's shared memory. Compiled for host and device.
#pragma once

#include "kernels/plane/shape.h"

namespace halfwave {

// Where things lie in a block's shared memory, in words.
struct PlaneMemory {
  // A word for each warp in each of three reductions comes first.
  static constexpr int kReductionWords = 3 * 32;

  constexpr explicit PlaneMemory(const PlaneShape& shape) {
    const PlanePass& pass = shape.pass;
    const HeldTables& held = shape.block.held;
    int next = kReductionWords;
    const auto table = [&](bool stored, int rows, int columns) {
      const int start = next;
      if (stored && !shape.block.tables_in_place) next += shape.words(rows, columns);
      return start;
    };
    const bool own_tables = pass.grad_taps && !shape.same_tables;
    const int result_rows = round_up(shape.result.extent.rows, 16);
    source_across = table(!held.across, shape.period_across, shape.source.extent.columns);
    source_down = table(!held.down, shape.period_down, shape.source.extent.rows);
    input_across =
        table(own_tables && !held.across, shape.period_across, shape.input.extent.columns);
    input_down = table(own_tables && !held.down, shape.period_down, shape.input.extent.rows);
    up = table(pass.result && !held.up, result_rows, shape.period_down);
    back = table(pass.result && !held.back, shape.result.extent.columns, shape.period_across);

    // A filter that goes on to registers leaves its place to the teams.
    const int spectrum = shape.period_down * shape.period_across;
    filter = next;
    filter_words = pass.result ? shape.depth_taps * spectrum : 0;
    const int filter_end = filter + shape.block.channels * filter_words;
    teams = held.filter ? filter : filter_end;

    // A team of one warp keeps its planes in registers.
    const auto shared = [&](int rows, int columns) {
      return shape.team_warps() == 1 ? 0 : shape.words(rows, columns);
    };
    const auto staged = [&](const BlockGrid& grid) {
      return 32 * grid.bands * grid.blocks * shape.source.block_words();
    };
    const PlaneExtent& input = shape.input.extent;
    team_input = shared(shape.source.extent.rows, shape.source.extent.columns);
    team_half = team_input + (pass.grad_taps ? shared(input.rows, input.columns) : 0);
    team_words = team_half + (pass.result ? shared(result_rows, shape.period_across) : 0);
    if (shape.source.channels_last) {
      staged_source = team_words;
      staged_input = staged_source + staged(shape.source_grid());
      team_words = staged_input + (pass.grad_taps ? staged(shape.input_grid()) : 0) +
                   (shape.block.channels > shape.block.channel_vector ? 32 : 0);
    }

    // After the loop, all of it is free to sum the streams' spectra, and to transform the sum.
    const int half = shape.team_warps() == 1 ? 0 : round_up(shape.taps.extent.rows, 16);
    scratch_words =
        pass.grad_taps ? greater(shape.block.streams > 1 ? spectrum : 0, half * shape.period_across)
                       : 0;
    bytes = 4 * greater(greater(filter_end, teams + shape.teams() * team_words),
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
  int teams = 0;
  // A team's memory starts with its source.
  int team_input = 0;
  int team_half = 0;
  int staged_source = 0;  // And result.
  int staged_input = 0;
  int team_words = 0;
  int scratch_words = 0;  // For each channel.
  int bytes = 0;
};

}  // namespace halfwave
