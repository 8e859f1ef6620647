// What the line kernels' host and device code agree on. Compiled for both.
//
// A real line of 2N positions is N complex points: its first half holds their real parts, and its
// second half their imaginary parts. One stage of radix r turns it into r rows, each again such a
// line, which never meet until that stage is undone. So a long line is cut into rows until one
// fits a warp: by passes through main memory, and then by a stage through shared memory.
#pragma once

#include "kernels/plan/plane_shape.h"

namespace halfwave {

// The most samples that a lane moves with one instruction.
inline constexpr int kLineVector = 8;

// How a kernel finds the lines of one tensor.
struct LineFormat {
  Scalar data = Scalar::kBf16;
  int halves = 2;         // 1 if the second half is all zeros, or is not wanted.
  bool aligned = true;    // Every vector of samples is aligned, and wholly inside or outside.
  bool reversed = false;  // Positions count backwards from the last sample, as the taps' do.
  bool tiled = false;     // Each item has several windows.
  bool spectra = false;   // Whole, contiguous rows that a pass has made, each with an exponent.
  bool wraps = false;     // Beyond either end, the line starts again. Only tiles do this.
  // With one, each sample is multiplied by its gate's as it is read or written. With two, a result
  // is written a second time, under another gate.
  int gates = 0;
};

// The constants that a warp keeps in registers. The rest are read from shared memory.
struct LineHeld {
  bool filter = false;
  bool twiddles = false;
  bool down = false;
  bool across = false;
  bool team = false;
};

// The kernel that convolves lines, or rows, on the chip.
struct LineShape {
  bool backward = false;
  bool makes_result = true;
  bool makes_grad_taps = false;
  Scalar operand = Scalar::kFp16;
  LineFormat source;  // The input; in the backward pass, the output's gradient.
  LineFormat result;  // The output; in the backward pass, the input's gradient.
  LineFormat input;   // Read for the taps' gradient.
  LineFormat taps;
  LineFormat grad_taps;

  // The radices. Each of a team's warps takes one row of `down` x `across` points.
  int team_warps = 1;
  int down = 16;
  int across = 16;

  int teams = 1;
  int blocks_per_multiprocessor = 1;
  LineHeld held;
  // Where registers are short: the next item waits in L2 and not in them, and tables that are not
  // held are read again for each use.
  bool fetches_late = false;
  bool rereads_tables = false;
  bool prefetches = false;  // The item after next, where one takes less time than a trip to memory.

  [[nodiscard]] constexpr int row_points() const { return down * across; }
  [[nodiscard]] constexpr int points() const { return team_warps * row_points(); }
  [[nodiscard]] constexpr int threads() const { return 32 * team_warps * teams; }

  // Shared memory, in words: three reductions, the tables that are not held, and then each warp's
  // filter and each team's rows. The held tables are made in that last part, before its own use.
  enum Table : unsigned char { kTwiddles, kDown, kAcross, kTeam, kTables };

  [[nodiscard]] constexpr int parts() const { return scalar_bytes(operand) / 2; }
  [[nodiscard]] constexpr int table_words(int table) const {
    if (table == kTwiddles) return 2 * points();
    if (table == kDown) return 2 * team_warps * down * down * parts();
    if (table == kAcross) return across * across * parts();
    return team_warps == 1 ? 0 : 4 * team_warps * team_warps * parts();
  }
  [[nodiscard]] constexpr bool holds(int table) const {
    if (table == kTwiddles) return held.twiddles;
    if (table == kDown) return held.down;
    return table == kAcross ? held.across : held.team;
  }
  [[nodiscard]] constexpr int words_before(int table, bool of_held) const {
    int words = 0;
    for (int i = 0; i < table; ++i) words += holds(i) == of_held ? table_words(i) : 0;
    return words;
  }
  [[nodiscard]] static constexpr int reduction_words() { return 3 * 32; }
  [[nodiscard]] constexpr int scratch_start() const {
    return reduction_words() + words_before(kTables, false);
  }
  [[nodiscard]] constexpr int table_start(int table) const {
    return (holds(table) ? scratch_start() : reduction_words()) + words_before(table, holds(table));
  }
  [[nodiscard]] constexpr int filter_words() const {
    return held.filter || !makes_result ? 0 : 2 * points();
  }
  // Four words after each half row put the same column of eight rows in different banks.
  [[nodiscard]] constexpr int half_row_words() const { return row_points() / 2 + 4; }
  [[nodiscard]] constexpr int exchange_words() const {
    return team_warps == 1 ? 0 : 2 * team_warps * half_row_words() * parts();
  }
  [[nodiscard]] constexpr int team_words() const {
    return filter_words() + (makes_grad_taps ? 2 : 1) * exchange_words();
  }
  [[nodiscard]] constexpr int shared_bytes() const {
    return 4 * (scratch_start() + greater(teams * team_words(), words_before(kTables, true)));
  }
};

// The kernels that take a line through main memory.
struct LinePassShape {
  enum Kind : unsigned char { kMeasure, kAnalyse, kSynthesise };
  static constexpr int kColumns = 32;  // That a warp takes at a time.

  Kind kind = kMeasure;
  Scalar operand = Scalar::kFp16;
  LineFormat line;
  int radix = 16;
  int row_points = 256;
  int warps = 8;
  int blocks_per_multiprocessor = 1;
  bool fetches_late = false;  // There are no registers for the next columns.

  [[nodiscard]] constexpr int threads() const { return 32 * warps; }
  [[nodiscard]] constexpr LineFormat rows() const {
    return {operand == Scalar::kSplit ? Scalar::kFp32 : operand, 2, true, false, false, true};
  }
  [[nodiscard]] constexpr int shared_bytes() const {
    return kind == kMeasure ? 4 * 32 : 2 * radix * radix * line.halves * scalar_bytes(operand);
  }
};

// The kernel that makes the samples of a transposed view contiguous, or undoes that.
struct LineTransposeShape {
  static constexpr int kSide = 64;
  static constexpr int kPitch = kSide + 1;  // Puts a column in different banks.

  int bytes = 2;
  int blocks_per_multiprocessor = 4;

  [[nodiscard]] static constexpr int threads() { return 256; }
  [[nodiscard]] static constexpr int shared_bytes() { return 4 * kSide * kPitch; }
};

// A tensor of another one's type and sizes, by how many bytes its start and its strides differ.
struct Beside {
  long long start = 0;
  long long item = 0;
  long long channel = 0;
};

// Lines [items, channels, length] whose samples are contiguous. Strides count elements.
struct Lines {
  void* data = nullptr;
  long long item_stride = 0;
  long long channel_stride = 0;
  int length = 0;
  // Position p of a tile holds the sample first + tile * step + p, or first - p if reversed. Only
  // the positions from `begin` to `end` are read or written.
  int first = 0;
  int begin = 0;
  int end = 0;
  int* exponents = nullptr;  // Of spectra: the true row is the stored one times 2^exponent.
  Beside gate{};
  Beside twin{};
  Beside twin_gate{};
};

struct LineArguments {
  Lines source;
  Lines result;
  Lines input;
  Lines taps;
  Lines grad_taps;  // One item for each slice. The caller sums them.
  const void* bias = nullptr;
  Word* peaks = nullptr;  // Of each of a line's `segments`.
  int segments = 1;

  int items = 0;  // Each tile is one.
  int channels = 0;
  int tiles = 1;
  int step = 0;
  int slice_items = 1;  // Of one channel, that a team takes in one go.
  int slices = 1;

  // The rows that earlier passes have cut each line into, and those of the first pass alone. A
  // block keeps to one row, since its tables depend on that.
  int rows = 1;
  int first_rows = 1;
  int row_blocks = 1;

  int peak_exponent = 0;
  float gain = 1;  // The root of a whole line's points: the convolution theorem's constant.
};

}  // namespace halfwave
