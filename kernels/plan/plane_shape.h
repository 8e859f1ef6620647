// What the plane kernels' host and device code agree on. Compiled for both.
#pragma once

#include "kernels/plan/arithmetic.h"

namespace halfwave {

using Word = unsigned;

// How numbers are held. kSplit is a pair of fp16 values whose sum has 22 bits.
enum class Scalar : unsigned char { kFp16, kBf16, kFp32, kSplit };

constexpr int scalar_bytes(Scalar scalar) {
  return scalar == Scalar::kFp16 || scalar == Scalar::kBf16 ? 2 : 4;
}

// Of a fragment's `remaining` words, those that a lane moves with its next instruction.
constexpr int fragment_run(int remaining) { return remaining >= 4 ? 4 : remaining >= 2 ? 2 : 1; }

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

// What one launch computes. Forward and input gradient are one computation, with input and output
// exchanged: both filter a `source` plane into a `result` plane.
struct PlanePass {
  bool backward = false;
  bool result = true;
  bool grad_taps = false;
  bool grad_bias = false;

  static constexpr PlanePass forward() { return {}; }
};

// The constants that a warp keeps in registers. The rest are read from shared memory.
struct HeldTables {
  bool filter = false;
  bool across = false;
  bool down = false;
  bool up = false;
  bool back = false;
};

struct PlaneShape {
  PlanePass pass;
  Scalar data = Scalar::kBf16;
  Scalar operand = Scalar::kFp16;
  PlaneExtent source;  // The input; in the backward pass, the output's gradient.
  PlaneExtent result;  // The output; in the backward pass, the input and its gradient.
  PlaneExtent taps;
  int period_down = 0;    // A multiple of 8.
  int period_across = 0;  // A multiple of 16.
  int peak_exponent = 0;
  bool same_tables = false;  // Source and result are sampled alike.

  int strips = 1;  // Strips of 16 frequencies across that one warp owns.
  int teams = 1;   // Planes in flight in a block, each with its own team of warps.
  int blocks_per_multiprocessor = 1;
  HeldTables held;

  [[nodiscard]] constexpr int team_warps() const { return period_across / 16 / strips; }
  [[nodiscard]] constexpr int threads() const { return 32 * team_warps() * teams; }

  // Registers that hold a lane's part of the next planes.
  [[nodiscard]] constexpr int fetch_words() const {
    const auto of = [&](const PlaneExtent& plane) {
      const int block_words = plane.vector == 1 ? 2 : scalar_bytes(data) / 2;
      return divide_up(plane.rows / 8, team_warps()) * plane.columns / 8 * block_words;
    };
    return of(source) + (pass.grad_taps ? of(result) : 0);
  }
  // If those are many, the loads wait until analysis has freed its registers.
  [[nodiscard]] constexpr bool fetches_late() const { return fetch_words() > 16; }

  // Shared memory, in words: a word for each warp in each of three reductions, then the tables,
  // then each team's planes.
  [[nodiscard]] constexpr int words(int rows, int columns) const {
    return rows * columns * scalar_bytes(operand) / 4;
  }
  [[nodiscard]] static constexpr int reduction_words() { return 3 * 32; }
  [[nodiscard]] constexpr int filter_words() const {
    return held.filter || !pass.result ? 0 : period_down * period_across;
  }
  [[nodiscard]] constexpr int across_words(const PlaneExtent& plane) const {
    return held.across ? 0 : words(period_across, plane.columns);
  }
  [[nodiscard]] constexpr int analysis_words(const PlaneExtent& plane) const {
    return across_words(plane) + (held.down ? 0 : words(period_down, plane.rows));
  }
  [[nodiscard]] constexpr int input_analysis_words() const {
    return pass.grad_taps && !same_tables ? analysis_words(result) : 0;
  }
  [[nodiscard]] constexpr int up_words() const {
    return held.up || !pass.result ? 0 : words(round_up(result.rows, 16), period_down);
  }
  [[nodiscard]] constexpr int back_words() const {
    return held.back || !pass.result ? 0 : words(result.columns, period_across);
  }
  // A team of one warp keeps its planes in registers.
  [[nodiscard]] constexpr int exchange_words(int rows, int columns) const {
    return team_warps() == 1 ? 0 : words(rows, columns);
  }
  [[nodiscard]] constexpr int team_words() const {
    return exchange_words(source.rows, source.columns) +
           (pass.grad_taps ? exchange_words(result.rows, result.columns) : 0) +
           (pass.result ? exchange_words(round_up(result.rows, 16), period_across) : 0);
  }
  [[nodiscard]] constexpr int shared_bytes() const {
    const int loop = filter_words() + analysis_words(source) + input_analysis_words() + up_words() +
                     back_words() + teams * team_words();
    // After the loop, the same memory sums the teams' spectra and then transforms the sum.
    const int after =
        pass.grad_taps ? greater(period_down, round_up(taps.rows, 16)) * period_across : 0;
    return 4 * (reduction_words() + greater(loop, after));
  }
};

// Planes [batch, channels, rows, columns] whose rows are contiguous. Strides count elements.
struct PlaneBatch {
  void* data = nullptr;
  long long item_stride = 0;
  long long channel_stride = 0;
  int row_stride = 0;
  int rows = 0;
  int columns = 0;
};

struct PlaneArguments {
  PlaneBatch source;
  PlaneBatch result;
  PlaneBatch input;  // Read for the taps' gradient.
  PlaneBatch taps;
  const void* bias = nullptr;
  // With one slice these have the data's type. With more they are fp32 [slices, channels, ...],
  // which the caller sums.
  PlaneBatch grad_taps;
  void* grad_bias = nullptr;
  int batch = 0;
  int channels = 0;
  int slices = 1;  // Blocks that share a channel's items.
};

}  // namespace halfwave
