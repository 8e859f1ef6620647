// What the line kernels' host and device code agree on. Compiled for both.
//
// A real line of 2N positions is N complex points: its first half holds their real parts, and its
// second half their imaginary parts. One stage of radix r turns it into r rows, each again such a
// line, which never meet until that stage is undone. So a long line is cut into rows until one
// fits a warp: by passes through main memory, and then by a stage through shared memory.
#pragma once

#include "kernels/core/levels.h"
#include "kernels/line/format_shape.h"

namespace halfwave {

// The constants that a warp keeps in registers. The rest are read from shared memory.
struct LineInRegisters {
  bool filter = false;
  bool twiddles = false;
  bool down = false;
  bool across = false;
  bool warp_group = false;
};

// The kernel that convolves lines, or rows, on the chip.
struct LineShape {
  bool backward = false;
  bool makes_result = true;
  bool makes_grad_taps = false;
  bool swapped = false;  // A backward pass whose filter is the gradient, and whose items are not.
  bool levels = false;   // It reports those of its lines.
  Scalar operand = Scalar::kFp16;
  LineFormat source;  // The input; in the backward pass, the output's gradient.
  LineFormat result;  // The output; in the backward pass, the input's gradient.
  LineFormat input;   // Read for the taps' gradient.
  LineFormat taps;
  LineFormat grad_taps;

  // The radices. Each of a warp group's warps takes one row of `down` x `across` points.
  int group_warps = 1;
  int down = 16;
  int across = 16;

  int warp_groups = 1;
  int blocks_per_multiprocessor = 1;
  LineInRegisters in_registers;
  // Where registers are short: the next item waits in L2 until some are free, and tables that are
  // not in registers are read again for each use.
  bool fetches_late = false;
  bool rereads_tables = false;
  bool prefetches = false;  // The item after next, where one takes less time than a trip to memory.
  ChannelTransposeShape transpose{};

  [[nodiscard]] constexpr int row_points() const { return down * across; }
  [[nodiscard]] constexpr int points() const { return group_warps * row_points(); }
  [[nodiscard]] constexpr int threads() const { return 32 * group_warps * warp_groups; }
  [[nodiscard]] constexpr int group_channels() const {
    return transpose.words > 0 ? warp_groups * transpose.blocks : 1;
  }

  // Shared memory, in words: three reductions, the channel transpose, the tables that are not in
  // registers, and then each warp's filter and each warp group's rows. The tables in registers are
  // made in that last part, before its own use.
  enum Table : unsigned char { kTwiddles, kDown, kAcross, kWarpGroup, kTables };

  [[nodiscard]] constexpr int parts() const { return scalar_bytes(operand) / 2; }
  [[nodiscard]] constexpr int table_words(int table) const {
    if (table == kTwiddles) return 2 * points();
    if (table == kDown) return 2 * group_warps * down * down * parts();
    if (table == kAcross) return across * across * parts() * 3 / 4;
    return group_warps == 1 ? 0 : 4 * group_warps * group_warps * parts();
  }
  [[nodiscard]] constexpr bool holds(int table) const {
    if (table == kTwiddles) return in_registers.twiddles;
    if (table == kDown) return in_registers.down;
    return table == kAcross ? in_registers.across : in_registers.warp_group;
  }
  [[nodiscard]] constexpr int words_before(int table, bool of_in_registers) const {
    int words = 0;
    for (int i = 0; i < table; ++i) words += holds(i) == of_in_registers ? table_words(i) : 0;
    return words;
  }
  static constexpr int kTotalsStart = 3 * 32;  // See device/levels.cuh.
  [[nodiscard]] constexpr int reduction_words() const {
    return kTotalsStart + (group_warps > 1 ? threads() / 8 : 0);
  }
  [[nodiscard]] constexpr int tables_start() const {
    return reduction_words() + transpose.shared_words(warp_groups, threads());
  }
  [[nodiscard]] constexpr int scratch_start() const {
    return tables_start() + words_before(kTables, false);
  }
  [[nodiscard]] constexpr int table_start(int table) const {
    return (holds(table) ? scratch_start() : tables_start()) + words_before(table, holds(table));
  }
  [[nodiscard]] constexpr int filter_words() const {
    return in_registers.filter || !makes_result ? 0 : 2 * points();
  }
  // Four words after each half row put the same column of eight rows in different banks.
  [[nodiscard]] constexpr int half_row_words() const { return row_points() / 2 + 4; }
  [[nodiscard]] constexpr int exchange_words() const {
    return group_warps == 1 ? 0 : 2 * group_warps * half_row_words() * parts();
  }
  [[nodiscard]] constexpr int warp_group_words() const {
    return filter_words() + (makes_grad_taps ? 2 : 1) * exchange_words();
  }
  [[nodiscard]] constexpr int shared_bytes() const {
    return 4 * (scratch_start() +
                greater(warp_groups * warp_group_words(), words_before(kTables, true)));
  }
};

// The kernel that finds the peaks of lines too long for the chip.
struct LinePeaksShape {
  LineFormat line;

  // That a block takes.
  [[nodiscard]] constexpr int channels() const { return line.channels_last ? 16 : 1; }
  [[nodiscard]] constexpr int threads() const { return line.channels_last ? 512 : 256; }
  [[nodiscard]] constexpr int shared_bytes() const { return 4 * 2 * threads(); }
};

// The kernels that take a line through main memory.
struct LinePassShape {
  static constexpr int kColumns = 32;  // That a warp takes at a time.

  bool is_forward = true;
  Scalar operand = Scalar::kFp16;
  LineFormat line;
  int radix = 16;
  int row_points = 256;
  bool splits_table = false;  // Into what the operands' format holds of it, and the rest.
  int warps = 8;
  int blocks_per_multiprocessor = 1;
  bool fetches_late = false;  // There are no registers for the next columns.
  ChannelTransposeShape transpose{};
  bool levels = false;  // It raises those of its lines by their peaks.

  [[nodiscard]] constexpr int threads() const { return 32 * warps; }
  [[nodiscard]] constexpr int group_channels() const {
    return transpose.words > 0 ? warps * transpose.blocks : 1;
  }
  [[nodiscard]] constexpr LineFormat rows() const {
    return {operand == Scalar::kSplit ? Scalar::kFp32 : operand, 2, true, false, false, true};
  }
  // Whether a block has a whole line at a time, and so needs no pass that finds its peak.
  [[nodiscard]] constexpr bool measures() const {
    return is_forward && !line.spectra && !line.channels_last && row_points == warps * kColumns;
  }

  // Shared memory, in words: two reductions, the table and the channel transpose.
  [[nodiscard]] static constexpr int table_start() { return 2 * 32; }
  [[nodiscard]] constexpr int transpose_start() const {
    return table_start() +
           radix * radix * line.halves * scalar_bytes(operand) / (splits_table ? 1 : 2);
  }
  [[nodiscard]] constexpr int shared_bytes() const {
    return 4 * (transpose_start() + transpose.shared_words(warps, threads()));
  }
};

// The levels of lines. If a line has several rows, theirs follow its own.
template <class Record>
struct LineLevels {
  Record* data = nullptr;
  long long channel_stride = 0;
  int rows = 0;

  [[nodiscard]] constexpr Record* of(int channel, int item) const {
    return data + channel * channel_stride + item * (1LL + rows);
  }
  [[nodiscard]] constexpr Record* of_row(int channel, int item, int row) const {
    return of(channel, item) + (rows > 0 ? 1 + row : 0);
  }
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

  LineLevels<Levels<float>> levels;
  LineLevels<TapsLevels<float>> taps_levels;  // The items', and then the slices'.

  int items = 0;  // Each tile is one.
  int channels = 0;
  int tiles = 1;
  int step = 0;
  int slice_items = 1;  // Of one channel, that a warp group takes in one go.
  int slices = 1;

  // The rows that earlier passes have cut each line into, and those of the first pass alone. A
  // block keeps to one row, since its tables depend on that.
  int rows = 1;
  int first_rows = 1;
  int blocks_per_row = 1;

  int peak_exponent = 0;
  float gain = 1;  // The root of a whole line's points: the convolution theorem's constant.
};

}  // namespace halfwave
