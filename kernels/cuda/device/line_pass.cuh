// The passes through main memory, for lines too long for the chip.
//
// Analysis multiplies a line, seen as a matrix, by one stage's table, and leaves its rows as
// spectra. Synthesis undoes that. A warp reads all of its columns before it writes any, so a pass
// between spectra can work in place. A line's scale must be known before its first rounding, so a
// pass of its own measures the peaks.
#pragma once

#include "kernels/cuda/device/line_team.cuh"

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
  static constexpr int kGroups = S.row_points / S.kColumns;
  static constexpr int kLineRows = S.line.halves * S.radix;
  // The rows of the matrix that the pass reads, and of the one that it writes.
  static constexpr int kRead = kAnalyses ? kLineRows : 2 * S.radix;
  static constexpr int kWritten = kAnalyses ? 2 * S.radix : kLineRows;

  using Samples = LineSamples<kAnalyses ? S.line : kRows, kRead, kPitch, kBands>;
  using Operands = Columns<S.operand, kRead, kBands>;

  // A block takes one segment of one line. The last line comes first, which leaves in L2 those that
  // analysis starts with.
  HW_INLINE void measure() const {
    using Piece = LineSamples<S.line, 32, S.kColumns, kBands>;
    constexpr int kStep = 32 * S.kColumns;
    const int number =
        arguments_.items * arguments_.channels - 1 - ptx::block_index() / arguments_.segments;
    const int segment = ptx::block_index() % arguments_.segments;
    const LineView<S.line> line = line_of(arguments_.source, index_of(number));
    float peak = 0;
    HW_ROLLED
    for (int first = (segment * S.warps + team_.warp()) * kStep; first < arguments_.source.end;
         first += arguments_.segments * S.warps * kStep) {
      Word words[Piece::kWords] = {};
      Piece::load(words, line, first);
      peak = Piece::peak(words, peak);
    }
    const Word own = team_.offer(0, peak);
    team_.sync();
    const Word largest = team_.collect(0, own);
    if (ptx::thread_index() == 0)
      arguments_.peaks[number * arguments_.segments + segment] = largest;
  }

  HW_INLINE void transform() const {
    const int stride = arguments_.row_blocks * S.warps;
    int group = ptx::block_index() / arguments_.rows * S.warps + team_.warp();
    Word words[Samples::kWords];
    if constexpr (!S.fetches_late) fetch(words, group);
    const auto phase = phase_of_row<S.operand>(arguments_, row_);
    write_table<S.operand, 16, kRead, kWritten / 16, S.threads()>(
        ptx::shared_memory(), [&](int strip, int i, int j) {
          i += 16 * strip;
          return real_fourier<S.radix>(phase, kAnalyses ? i : j, kAnalyses ? j : i);
        });
    ptx::sync_block();

    HW_ROLLED
    for (; group < groups_; group += stride) {
      if constexpr (S.fetches_late) fetch(words, group);
      const int exponent = exponent_of(group / kGroups);
      const auto columns = rounded(words, group / kGroups, exponent);
      if constexpr (!S.fetches_late) fetch(words, group + stride);
      store(columns, index_of(group / kGroups), group % kGroups * S.kColumns, exponent);
    }
  }

  HW_INLINE LineIndex index_of(int number) const {
    return {number / arguments_.channels, number % arguments_.channels, row_};
  }

  HW_INLINE LineView<S.line> line_of(const Lines& lines, LineIndex at, bool exists = true) const {
    return {arguments_, lines, at, 2 * S.radix * S.row_points, exists};
  }

  HW_INLINE LineView<kRows> rows_of(const Lines& rows, LineIndex at, bool exists = true) const {
    return {arguments_, rows, {at.item, at.channel, at.row * S.radix}, 2 * S.row_points, exists};
  }

  HW_INLINE void fetch(Word (&words)[Samples::kWords], int group) const {
    HW_UNROLL
    for (Word& word : words) word = 0;
    const LineIndex at = index_of(group / kGroups);
    const int column = group % kGroups * S.kColumns;
    if constexpr (kAnalyses) {
      Samples::load(words, line_of(arguments_.source, at, group < groups_), column);
    } else {
      Samples::load(words, rows_of(arguments_.source, at, group < groups_), column);
    }
  }

  // Of the result. Rows were each filtered under a scale of their own, and come down to the
  // largest.
  HW_INLINE int exponent_of(int number) const {
    if constexpr (!kAnalyses) {
      constexpr int kBias = 1 << 16;  // Makes exponents positive.
      const int* const exponents = rows_of(arguments_.source, index_of(number)).exponents();
      int exponent = -kBias;
      HW_UNROLL
      for (int first = 0; first < S.radix; first += 32)
        exponent = greater(exponent, exponents[lesser(first + lane(), S.radix - 1)]);
      return static_cast<int>(ptx::warp_max(exponent + kBias)) - kBias;
    } else if constexpr (S.line.spectra) {
      return *line_of(arguments_.source, index_of(number)).exponents();
    } else {
      const int segment = number * arguments_.segments + lesser(lane(), arguments_.segments - 1);
      return scale_exponent(ptx::warp_max(arguments_.peaks[segment]), arguments_.peak_exponent);
    }
  }

  HW_INLINE Operands rounded(const Word* words, int number, int exponent) const {
    if constexpr (kAnalyses) {
      return Samples::template operands<S.operand>(words, exponent);
    } else {
      const int* const exponents = rows_of(arguments_.source, index_of(number)).exponents();
      return Samples::template scaled<S.operand>(words, [&](int block) {
        return power_of_two(exponents[4 * block + lane() % 4] - exponent);
      });
    }
  }

  HW_INLINE void store(const Operands& columns, LineIndex at, int column, int exponent) const {
    if constexpr (kAnalyses) {
      const LineView<kRows> rows = rows_of(arguments_.result, at);
      multiply(columns, LineWriter<kRows, kWritten, kPitch, PlainScale>(rows, {1}, 0), column);
      if (column > 0) return;
      for (int i = lane(); i < S.radix; i += 32) rows.exponents()[i] = exponent;
    } else {
      const LineView<S.line> line = line_of(arguments_.result, at);
      const float bias = bias_of<S.line>(arguments_, at.channel);
      multiply(columns,
               LineWriter<S.line, kWritten, kPitch, Rescale>(line, Rescale(exponent), bias),
               column);
      if (S.line.spectra && column == 0 && lane() == 0) *line.exponents() = exponent;
    }
  }

  template <class Writer>
  HW_INLINE void multiply(const Operands& columns, const Writer& writer, int column) const {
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
  const int row_ = ptx::block_index() % arguments_.rows;
  const int groups_ = arguments_.items * arguments_.channels * kGroups;
};

}  // namespace halfwave
