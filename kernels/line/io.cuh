// Moves a line, seen as a matrix, between main memory and the layout of fragment.cuh, with no stop
// in shared memory unless it is channels-last. Positions outside the line's window read as zero and
// are not written.
//
// A warp takes B = RowBlocks blocks of 8 columns, and column B s + j is slot s of block j.
// That makes each lane's columns neighbours in memory. The stages contract the matrix's rows, so it
// is read transposed, which costs nothing: each sample is converted on its own anyway.
#pragma once

#include "kernels/device/epilogue.cuh"
#include "kernels/device/fragment.cuh"
#include "kernels/line/channels_last.cuh"

namespace halfwave {

// A matrix of `Rows` rows, transposed and rounded for a stage.
template <Scalar S, int Rows, int RowBlocks>
struct Columns {
  FragmentB<S, Rows> row_block[RowBlocks];
};

// A lane's samples of `Rows` rows that are `Pitch` positions apart, in words that the caller holds.
template <LineFormat F, int Rows, int Pitch, int RowBlocks>
struct LineSamples {
  using Samples = Run<F, RowBlocks>;
  static constexpr int kOwnWords = Rows / 4 * Samples::kWords;
  static constexpr int kWords = (1 + F.gates) * kOwnWords;

  static constexpr int kSamples = Rows / 4 * RowBlocks;

  // Of a lane's i-th sample, from the warp's first column.
  static constexpr int position(unsigned lane, unsigned i) {
    const unsigned row = i / RowBlocks;
    return (row / 2 * 8 + lane % 4 * 2 + row % 2) * Pitch + lane / 4 * RowBlocks + i % RowBlocks;
  }

  static HW_INLINE void load(Word* words, const LineView<F>& line, int first_column) {
    const int own = first_column + position(lane(), 0);
    HW_UNROLL
    for (int i = 0; i < Rows / 4; ++i) {
      Word* const run = words + i * Samples::kWords;
      const int offset = position(0, i * RowBlocks);
      Samples::load(run, line, own, offset, {});
      if constexpr (F.gates > 0)
        Samples::load(run + kOwnWords, line, own, offset, line.lines().gate);
    }
  }

  // Starts bringing samples into L2, which takes no registers.
  static HW_INLINE void prefetch(const LineView<F>& line, int first_column, const Beside& other) {
    const int own = first_column + lane() % Rows * Pitch;
    HW_UNROLL
    for (int row = 0; row < Rows; row += 32)
      ptx::prefetch_to_l2_if(line.has(own + row * Pitch), line.address(own, row * Pitch, 1, other));
  }

  // Of the lane's i-th row.
  static HW_INLINE float get(const Word* words, int i, int row_block) {
    const Word* const run = words + i * Samples::kWords;
    const float value = Samples::get(run, row_block);
    return F.gates > 0 ? value * Samples::get(run + kOwnWords, row_block) : value;
  }

  static HW_INLINE float peak(const Word* words, float largest) {
    if constexpr (F.data == Scalar::kFp32 || F.gates > 0) {
      HW_UNROLL
      for (int i = 0; i < kSamples; ++i)
        largest = ptx::max_magnitude(largest, get(words, i / RowBlocks, i % RowBlocks));
      return largest;
    } else {
      Word pairs = 0;
      HW_UNROLL
      for (int i = 0; i < kWords; ++i) pairs = ptx::max_magnitudes<F.data>(pairs, words[i]);
      float first, second;
      ptx::unpack<F.data>(pairs, first, second);
      return ptx::max_magnitude(ptx::max_magnitude(largest, first), second);
    }
  }

  // `scale(block)` is the factor for the lane's two rows of that block of 8.
  template <Scalar S, class Scale>
  static HW_INLINE Columns<S, Rows, RowBlocks> scaled(const Word* words, Scale scale) {
    Columns<S, Rows, RowBlocks> columns;
    HW_UNROLL
    for (int block = 0; block < Rows / 8; ++block) {
      const float factor = scale(block);
      HW_UNROLL
      for (int j = 0; j < RowBlocks; ++j) {
        columns.row_block[j].set(block, get(words, 2 * block, j) * factor,
                                 get(words, 2 * block + 1, j) * factor);
      }
    }
    return columns;
  }

  // Spectra are scaled already, and 16-bit ones are operands as they are.
  template <Scalar S>
  static HW_INLINE Columns<S, Rows, RowBlocks> operands(const Word* words, int exponent) {
    if constexpr (F.spectra && F.data == S) {
      Columns<S, Rows, RowBlocks> columns;
      HW_UNROLL
      for (int i = 0; i < Rows / 8 * RowBlocks; ++i) {
        const Word* const upper = words + i / RowBlocks * 2 * Samples::kWords + i % RowBlocks / 2;
        columns.row_block[i % RowBlocks].part[0][i / RowBlocks] =
            ptx::gather_halves(upper[0], upper[Samples::kWords], i % 2 == 1);
      }
      return columns;
    } else {
      const float factor = F.spectra ? 1 : power_of_two(-exponent);
      return scaled<S>(words, [&](int /*block*/) { return factor; });
    }
  }
};

// Takes results through the epilogue, unless they are spectra, and writes them under their gates. A
// warp group's warps write `Apart` columns from each other.
template <LineFormat F, int Rows, int Pitch, int Apart, class Scale, class Transpose>
class LineWriter {
 public:
  HW_INLINE LineWriter(const LineView<F>& line, Epilogue<Scale> epilogue, Transpose& transpose,
                       int member)
      : line_(line), epilogue_(epilogue), transpose_(transpose), member_(member) {}

  // The 16 rows of a warp tile, as far as there are any. `first` is where the warp group's first
  // warp starts.
  template <int RowBlocks>
  HW_INLINE void write(int first, int warp_tile, const Accumulator (&sums)[RowBlocks]) const {
    constexpr int kRun = 2 * RowBlocks;
    const auto position = [&](unsigned thread, unsigned i) {
      const unsigned row = 16 * warp_tile + 8 * (i / kRun) + thread % 32 / 4;
      return static_cast<int>(first + thread / 32 * Apart + row * Pitch + thread % 4 * kRun +
                              i % kRun);
    };
    float values[kRuns * kRun];
    HW_UNROLL
    for (int i = 0; i < kRuns * kRun; ++i) {
      values[i] = sums[i % RowBlocks].at[i / RowBlocks];
      if constexpr (!F.spectra) values[i] = epilogue_(values[i]);
    }
    if constexpr (F.channels_last) {
      transpose_.template store<F>(values, line_, position);
    } else {
      const int own = first + member_ * Apart + lane() / 4 * Pitch + lane() % 4 * kRun;
      store<kRun>(values, own, warp_tile);
    }
  }

 private:
  static constexpr int kRuns = lesser(Rows / 8, 2);

  template <int Count>
  HW_INLINE void store(const float* values, int own, int warp_tile) const {
    using Samples = Run<F, Count>;
    const auto offset = [&](int i) { return (16 * warp_tile + 8 * (i % kRuns)) * Pitch; };
    const Lines& lines = line_.lines();
    Word gates[greater(F.gates, 1) * kRuns][Samples::kWords] = {};
    HW_UNROLL
    for (int i = 0; i < F.gates * kRuns; ++i)
      Samples::load(gates[i], line_, own, offset(i), i < kRuns ? lines.gate : lines.second_gate);
    HW_UNROLL
    for (int i = 0; i < greater(F.gates, 1) * kRuns; ++i) {
      float gated[Count];
      HW_UNROLL
      for (int j = 0; j < Count; ++j) {
        gated[j] = values[i % kRuns * Count + j];
        if constexpr (F.gates > 0) gated[j] *= Samples::get(gates[i], j);
      }
      Samples::store(gated, line_, own, offset(i), i < kRuns ? Beside{} : lines.second_output);
    }
  }

  LineView<F> line_;
  Epilogue<Scale> epilogue_;
  Transpose& transpose_;
  int member_;
};

template <LineFormat F>
HW_INLINE float bias_of(const LineArguments& arguments, int channel) {
  if (F.spectra || arguments.bias == nullptr) return kNoBias;
  constexpr int kBytes = scalar_bytes(F.data);
  Word word = 0;
  ptx::load_if<kBytes>(channel < arguments.channels, &word,
                       static_cast<const char*>(arguments.bias) + channel * kBytes);
  return Run<F, 2>::get(&word, 0);
}

}  // namespace halfwave
