// The passes through main memory, for lines too long for the chip.
//
// The FFT multiplies a line, seen as a matrix, by one stage's table, and leaves its rows as
// spectra. The inverse FFT undoes that. A warp reads all of its columns before it writes any, so a
// pass between spectra can work in place.
#pragma once

#include "kernels/line/warp_group.cuh"

namespace halfwave {

template <LinePassShape S>
class LinePass {
 public:
  HW_INLINE explicit LinePass(const LineArguments& arguments) : arguments_(arguments) {}

  HW_INLINE void run() {
    const int stride = arguments_.blocks_per_row * S.warps;
    int group = ptx::block_index() / arguments_.rows * S.warps + warp_group_.warp();
    Word words[kFetched];
    if constexpr (!S.fetches_late) fetch(words, task_of(group));
    write_tables();
    ptx::sync_block();

    HW_ROLLED
    for (; group < groups_; group += stride) {
      const Task task = task_of(group);
      if constexpr (S.fetches_late) fetch(words, task);
      const int exponent = exponent_of(task, words);
      if constexpr (kSource.channels_last) transpose_.template finish_load<kSource, kQuads>(words);
      const auto columns = rounded(words, task, exponent);
      const Task next = task_of(group + stride);
      S.fetches_late ? prefetch(next) : fetch(words, next);
      store(columns, task, exponent);
    }
  }

 private:
  static constexpr LineFormat kRows = S.rows();
  static constexpr LineFormat kSource = S.is_forward ? S.line : kRows;
  static constexpr int kRowBlocks = S.kColumns / 8;
  static constexpr int kPitch = S.row_points;
  static constexpr int kGroups = S.row_points / S.kColumns;
  static constexpr int kLineRows = S.line.halves * S.radix;
  // The rows of the matrix that the pass reads, and of the one that it writes.
  static constexpr int kRead = S.is_forward ? kLineRows : 2 * S.radix;
  static constexpr int kWritten = S.is_forward ? 2 * S.radix : kLineRows;
  static constexpr int kTableParts = S.splits_table ? 2 : 1;

  using Transpose = ChannelTranspose<S.transpose, S.warps, 32, S.transpose_start()>;
  using Samples = LineSamples<kSource.loaded(), kRead, kPitch, kRowBlocks>;
  using Operands = Columns<S.operand, kRead, kRowBlocks>;
  static constexpr int kQuads = Samples::kSamples / 4;
  static constexpr int kFetched =
      kSource.channels_last ? Transpose::template words_for<kSource>(kQuads) : Samples::kWords;

  // A warp's columns of one line.
  struct Task {
    int item;
    int channel;  // A channel transpose's last group may have some beyond the tensor's.
    int column;
  };

  // Warps that run together take neighbours in the line's memory. Without a channel transpose the
  // channels fall, since they rise in the kernels before and after: each starts on what the last
  // left in L2.
  HW_INLINE Task task_of(unsigned group) const {
    const auto task = [](unsigned item, unsigned channel, unsigned columns) {
      return Task{static_cast<int>(item), static_cast<int>(channel),
                  static_cast<int>(columns % kGroups * S.kColumns)};
    };
    const unsigned channels = channels_;
    const unsigned line = group / kGroups;
    if constexpr (S.line.channels_last)
      return task(line / channels, group % channels, group / channels);
    const unsigned items = arguments_.items;
    const unsigned done = lesser(line / items, channels - 1);
    return task(line - done * items, channels - 1 - done, group);
  }

  HW_INLINE bool exists(const Task& task, int channel) const {
    return task.item < arguments_.items && (!S.line.channels_last || channel < arguments_.channels);
  }

  // A channel that does exist, for reading exponents.
  HW_INLINE int nearest_channel(const Task& task) const {
    return S.line.channels_last ? lesser(task.channel, arguments_.channels - 1) : task.channel;
  }

  HW_INLINE LineView<S.line> line_of(const Lines& lines, const Task& task) const {
    const int channel = Transpose::template moved_channel<S.line>(task.channel);
    return {arguments_,
            lines,
            {task.item, channel, row_},
            2 * S.radix * S.row_points,
            exists(task, channel)};
  }

  HW_INLINE LineView<kRows> rows_of(const Lines& rows, const Task& task) const {
    return {arguments_,
            rows,
            {task.item, nearest_channel(task), row_ * S.radix},
            2 * S.row_points,
            exists(task, task.channel)};
  }

  HW_INLINE void write_tables() const {
    const auto phase = phase_of_row<S.operand>(arguments_, row_);
    write_table<S.operand, 16, kRead, kTableParts * kWritten / 16, S.threads()>(
        ptx::shared_memory() + S.table_start(), [&](int fragment, int i, int j) {
          i += 16 * (fragment / kTableParts);
          const float entry =
              real_fourier<S.radix>(phase, S.is_forward ? i : j, S.is_forward ? j : i);
          if (fragment % kTableParts == 0) return entry;
          float rounded_part, unused;
          ptx::unpack<S.operand>(ptx::pack<S.operand>(entry, 0), rounded_part, unused);
          return entry - rounded_part;
        });
  }

  HW_INLINE void fetch(Word (&words)[kFetched], const Task& task) const {
    HW_UNROLL
    for (Word& word : words) word = 0;
    if constexpr (kSource.channels_last) {
      Transpose::template fetch<kSource, kQuads>(
          words, line_of(arguments_.source, task),
          [&](unsigned lane, unsigned i) { return task.column + Samples::position(lane, i); });
    } else if constexpr (S.is_forward) {
      Samples::load(words, line_of(arguments_.source, task), task.column);
    } else {
      Samples::load(words, rows_of(arguments_.source, task), task.column);
    }
  }

  HW_INLINE void prefetch(const Task& task) const {
    if constexpr (!S.is_forward) {
      Samples::prefetch(rows_of(arguments_.source, task), task.column, {});
    } else if constexpr (!S.line.channels_last) {
      Samples::prefetch(line_of(arguments_.source, task), task.column, {});
    }
  }

  // Of the result. Rows were each filtered under a scale of their own, and come down to the
  // largest.
  HW_INLINE int exponent_of(const Task& task, const Word* words) {
    if constexpr (!S.is_forward) {
      constexpr int kBias = 1 << 16;  // Makes exponents positive.
      const int* const exponents = rows_of(arguments_.source, task).exponents();
      int exponent = -kBias;
      HW_UNROLL
      for (int first = 0; first < S.radix; first += 32)
        exponent = greater(exponent, exponents[lesser(first + lane(), S.radix - 1)]);
      return static_cast<int>(ptx::warp_max(exponent + kBias)) - kBias;
    } else if constexpr (S.line.spectra) {
      return *line_of(arguments_.source, task).exponents();
    } else if constexpr (S.measures()) {
      slot_ ^= 1;  // With two in turn, one sync is enough.
      const Word own = warp_group_.start_max(slot_, Samples::peak(words, 0));
      warp_group_.sync();
      return scale_exponent(warp_group_.finish_max(slot_, own), arguments_.peak_exponent);
    } else {
      const int line = task.item * arguments_.channels + nearest_channel(task);
      const int segment = line * arguments_.segments + lesser(lane(), arguments_.segments - 1);
      return scale_exponent(ptx::warp_max(arguments_.peaks[segment]), arguments_.peak_exponent);
    }
  }

  HW_INLINE Operands rounded(const Word* words, const Task& task, int exponent) const {
    if constexpr (S.is_forward) {
      return Samples::template operands<S.operand>(words, exponent);
    } else {
      const int* const exponents = rows_of(arguments_.source, task).exponents();
      return Samples::template scaled<S.operand>(words, [&](int block) {
        return power_of_two(exponents[4 * block + lane() % 4] - exponent);
      });
    }
  }

  HW_INLINE void store(const Operands& columns, const Task& task, int exponent) {
    if constexpr (S.is_forward) {
      const LineView<kRows> rows = rows_of(arguments_.result, task);
      multiply(columns, rows, Epilogue<RescaleInRange>(0), task.column);
      if (task.column > 0 || !rows.has(0)) return;
      for (int i = lane(); i < S.radix; i += 32) rows.exponents()[i] = exponent;
    } else {
      const LineView<S.line> line = line_of(arguments_.result, task);
      const float peak =
          multiply(columns, line, Epilogue<>(exponent, bias_of<S.line>(arguments_, task.channel)),
                   task.column);
      if constexpr (S.levels) raise_levels(task, Rescale(exponent)(peak, -0.F));
      if (S.line.spectra && task.column == 0 && lane() == 0) *line.exponents() = exponent;
    }
  }

  HW_INLINE void raise_levels(const Task& task, float peak) const {
    constexpr float kRootOf2 = 1.41421356F;  // A line has twice as many positions as points.
    const Word level =
        ptx::warp_max(__builtin_bit_cast(Word, kPeakWeight * kRootOf2 * arguments_.gain * peak));
    if (lane() == 0 && exists(task, task.channel))
      ptx::atomic_max(&arguments_.levels.of(task.channel, task.item)->product, level);
  }

  // Returns the largest of this lane's sums.
  template <LineFormat F, class Scale>
  HW_INLINE float multiply(const Operands& columns, const LineView<F>& result,
                           Epilogue<Scale> epilogue, int column) {
    const LineWriter<F, kWritten, kPitch, 0, Scale, Transpose> writer(result, epilogue, transpose_,
                                                                      0);
    const FragmentArray<FragmentA<S.operand, kRead>, kWritten / 16, false> table(
        ptx::shared_memory() + S.table_start());
    float peak = 0;
    HW_ROLLED
    for (int warp_tile = 0; warp_tile < kWritten / 16; ++warp_tile) {
      Accumulator sums[kRowBlocks];
      // The small part comes first.
      multiply_columns(table.get(kTableParts * (warp_tile + 1) - 1), columns, sums);
      if constexpr (S.splits_table) {
        const auto large = table.get(2 * warp_tile);
        HW_UNROLL
        for (int j = 0; j < kRowBlocks; ++j) add_term(sums[j], large, columns.row_block[j], 0);
      }
      writer.write(column + 16 * warp_tile * kPitch, 0, sums);
      HW_UNROLL
      for (int i = 0; i < 4 * kRowBlocks; ++i)
        peak = ptx::max_magnitude(peak, sums[i / 4].at[i % 4]);
    }
    return peak;
  }

  const LineArguments& arguments_;
  const WarpGroup<S.warps, 1> warp_group_;
  Transpose transpose_;
  int slot_ = 0;
  const int row_ = ptx::block_index() % arguments_.rows;
  const int channels_ = round_up(arguments_.channels, S.group_channels());
  const int groups_ = arguments_.items * channels_ * kGroups;
};

}  // namespace halfwave
