// The passes through main memory, for lines too long for the chip.
//
// Analysis multiplies a line, seen as a matrix, by one stage's table, and leaves its rows as
// spectra. Synthesis undoes that. A warp reads all of its columns before it writes any, so a pass
// between spectra can work in place. A line's scale must be known before its first rounding, so a
// pass of its own measures the peaks.
#pragma once

#include "kernels/cuda/device/line_team.cuh"

#ifndef XX
#define XX 3
#endif
namespace halfwave {

template <LinePassShape S>
class LinePass {
 public:
  HW_INLINE explicit LinePass(const LineArguments& arguments) : arguments_(arguments) {}

  HW_INLINE void run() const {
    if constexpr (S.kind == S.kMeasure) {
      measure();
    } else {
      transform();
    }
  }

 private:
  static constexpr bool kAnalyses = S.kind == S.kAnalyse;
  static constexpr LineFormat kRows = S.rows();
  static constexpr int kBands = S.kColumns / 8;
  static constexpr int kPitch = S.row_points;
  static constexpr int kPositions = 2 * S.radix * S.row_points;
  static constexpr int kLineRows = S.line.halves * S.radix;
  // The rows of the matrix that the pass reads, and of the one that it writes.
  static constexpr int kRead = kAnalyses ? kLineRows : 2 * S.radix;
  static constexpr int kWritten = kAnalyses ? 2 * S.radix : kLineRows;

  // A block takes one segment of one line. The last line comes first, which leaves in L2 those that
  // analysis starts with.
  HW_INLINE void measure() const {
    using Samples = LineSamples<S.line, 32, S.kColumns, kBands>;
    constexpr int kStep = 32 * S.kColumns;
    const int number =
        arguments_.items * arguments_.channels - 1 - ptx::block_index() / arguments_.segments;
    const int segment = ptx::block_index() % arguments_.segments;
    const LineView<S.line> line(arguments_, arguments_.source, index_of(number, 0), 0);
    float peak = 0;
    HW_ROLLED
    for (int first = (segment * S.warps + team_.warp()) * kStep;
         first < arguments_.source.end; first += arguments_.segments * S.warps * kStep) {
      Word words[Samples::kWords] = {};
      Samples::load(words, line, first);
      peak = Samples::peak(words, peak);
    }
    const Word own = team_.offer(0, peak);
    team_.sync();
    const Word largest = team_.collect(0, own);
    if (ptx::thread_index() == 0) arguments_.peaks[number * arguments_.segments + segment] = largest;
  }

  HW_INLINE void transform() const {
    const int row = ptx::block_index() % arguments_.rows;
    const double phase = phase_of_row(arguments_, row);
    write_table<S.operand, 16, kRead, kWritten / 16, S.threads()>(
        ptx::shared_memory(), [&](int strip, int i, int j) {
          i += 16 * strip;
          return real_fourier<S.radix>(phase, kAnalyses ? i : j, kAnalyses ? j : i);
        });
    ptx::sync_block();

    constexpr int kGroups = S.row_points / S.kColumns;
    const int groups = arguments_.items * arguments_.channels * kGroups;
    const int stride = arguments_.row_blocks * S.warps;
    HW_ROLLED
    for (int group = ptx::block_index() / arguments_.rows * S.warps + team_.warp(); group < groups;
         group += stride) {
      if (XX & 128 && group + stride < groups)
        prefetch(index_of((group + stride) / kGroups, row), (group + stride) % kGroups * S.kColumns);
      if constexpr (kAnalyses) {
        analyse(group / kGroups, row, group % kGroups * S.kColumns);
      } else {
        synthesise(group / kGroups, row, group % kGroups * S.kColumns);
      }
    }
  }

  HW_INLINE LineIndex index_of(int number, int row) const {
    return {number / arguments_.channels, number % arguments_.channels, row};
  }

  HW_INLINE LineView<kRows> rows_of(const Lines& rows, LineIndex at) const {
    return {arguments_, rows, {at.item, at.channel, at.row * S.radix}, 2 * S.row_points};
  }

  HW_INLINE void prefetch(LineIndex at, int column) const {
    if constexpr (kAnalyses) {
      LineSamples<S.line, kRead, kPitch, kBands>::prefetch(
          {arguments_, arguments_.source, at, kPositions}, column, 0);
    } else {
      LineSamples<kRows, kRead, kPitch, kBands>::prefetch(rows_of(arguments_.source, at), column, 0);
    }
  }

  HW_INLINE void analyse(int number, int row, int column) const {
    using Samples = LineSamples<S.line, kRead, kPitch, kBands>;
    const LineIndex at = index_of(number, row);
    const LineView<S.line> line(arguments_, arguments_.source, at, kPositions);
    Word words[Samples::kWords] = {};
    Samples::load(words, line, column);
    int exponent = 0;
    if constexpr (S.line.spectra) {
      exponent = *line.exponents();
    } else {
      const int segment = number * arguments_.segments + lesser(lane(), arguments_.segments - 1);
      exponent = scale_exponent(ptx::warp_max(arguments_.peaks[segment]), arguments_.peak_exponent);
    }
    const LineView<kRows> rows = rows_of(arguments_.result, at);
    multiply(Samples::template operands<S.operand>(words, exponent),
             LineWriter<kRows, kWritten, kPitch, Rescale>(rows, Rescale(0), 0), column);
    if (column > 0) return;
    for (int i = lane(); i < S.radix; i += 32) rows.exponents()[i] = exponent;
  }

  // Each row was filtered under a scale of its own. They all come down to the largest.
  HW_INLINE void synthesise(int number, int row, int column) const {
    using Samples = LineSamples<kRows, kRead, kPitch, kBands>;
    constexpr int kBias = 1 << 16;  // Makes exponents positive.
    const LineIndex at = index_of(number, row);
    const LineView<kRows> rows = rows_of(arguments_.source, at);
    Word words[Samples::kWords] = {};
    Samples::load(words, rows, column);
    int exponent = -kBias;
    HW_UNROLL
    for (int first = 0; first < S.radix; first += 32)
      exponent = greater(exponent, rows.exponents()[lesser(first + lane(), S.radix - 1)]);
    exponent = static_cast<int>(ptx::warp_max(exponent + kBias)) - kBias;
    const auto columns = Samples::template scaled<S.operand>(words, [&](int block) {
      return power_of_two(rows.exponents()[4 * block + lane() % 4] - exponent);
    });

    const LineView<S.line> line(arguments_, arguments_.result, at, kPositions);
    multiply(columns,
             LineWriter<S.line, kWritten, kPitch, Rescale>(line, Rescale(exponent),
                                                  bias_of<S.line>(arguments_, at.channel)),
             column);
    if (S.line.spectra && column == 0 && lane() == 0) *line.exponents() = exponent;
  }

  template <class Writer>
  HW_INLINE void multiply(const Columns<S.operand, kRead, kBands>& columns, const Writer& writer,
                          int column) const {
    const Shelf<Strip<S.operand, kRead>, kWritten / 16, false> table(ptx::shared_memory());
    HW_ROLLED
    for (int strip = 0; strip < kWritten / 16; ++strip) {
      Sums sums[kBands];
      apply_strip(table.get(strip), columns, sums);
      writer.write(column + 16 * strip * kPitch, 0, sums);
    }
  }

  const LineArguments& arguments_;
  const Team<S.warps, 1> team_;
};

}  // namespace halfwave
