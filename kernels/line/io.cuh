// Moves a line, seen as a matrix, between main memory and the layout of tile.cuh, with no stop in
// shared memory unless it is docked. Positions outside the line's window read as zero and are not
// written.
//
// A warp takes 8 Bands columns, and column Bands s + j stands at slot s of band j. That makes each
// lane's columns neighbours in memory. The stages contract the matrix's rows, so it is read
// transposed, which costs nothing: each sample is converted on its own anyway.
#pragma once

#include "kernels/device/fragment.cuh"
#include "kernels/device/scaling.cuh"
#include "kernels/line/channels_last.cuh"

namespace halfwave {

// A matrix of `Rows` rows, transposed and rounded for a stage.
template <Scalar S, int Rows, int Bands>
struct Columns {
  Band<S, Rows> band[Bands];
};

// A lane's samples of `Rows` rows that are `Pitch` positions apart, in words that the caller holds.
template <LineFormat F, int Rows, int Pitch, int Bands>
struct LineSamples {
  using Piece = Run<F, Bands>;
  static constexpr int kOwnWords = Rows / 4 * Piece::kWords;
  static constexpr int kWords = (1 + F.gates) * kOwnWords;

  static constexpr int kSamples = Rows / 4 * Bands;

  // Of a lane's i-th sample, from the warp's first column.
  static constexpr int position(unsigned lane, unsigned i) {
    const unsigned row = i / Bands;
    return (row / 2 * 8 + lane % 4 * 2 + row % 2) * Pitch + lane / 4 * Bands + i % Bands;
  }

  static HW_INLINE void load(Word* words, const LineView<F>& line, int first_column) {
    const int own = first_column + position(lane(), 0);
    HW_UNROLL
    for (int i = 0; i < Rows / 4; ++i) {
      Word* const piece = words + i * Piece::kWords;
      const int offset = position(0, i * Bands);
      Piece::load(piece, line, own, offset, {});
      if constexpr (F.gates > 0)
        Piece::load(piece + kOwnWords, line, own, offset, line.lines().gate);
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
  static HW_INLINE float get(const Word* words, int i, int band) {
    const Word* const piece = words + i * Piece::kWords;
    const float value = Piece::get(piece, band);
    return F.gates > 0 ? value * Piece::get(piece + kOwnWords, band) : value;
  }

  static HW_INLINE float peak(const Word* words, float largest) {
    if constexpr (F.data == Scalar::kFp32 || F.gates > 0) {
      HW_UNROLL
      for (int i = 0; i < kSamples; ++i)
        largest = ptx::max_magnitude(largest, get(words, i / Bands, i % Bands));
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
  static HW_INLINE Columns<S, Rows, Bands> scaled(const Word* words, Scale scale) {
    Columns<S, Rows, Bands> columns;
    HW_UNROLL
    for (int block = 0; block < Rows / 8; ++block) {
      const float factor = scale(block);
      HW_UNROLL
      for (int j = 0; j < Bands; ++j) {
        columns.band[j].set(block, get(words, 2 * block, j) * factor,
                            get(words, 2 * block + 1, j) * factor);
      }
    }
    return columns;
  }

  // Spectra are scaled already, and 16-bit ones are operands as they are.
  template <Scalar S>
  static HW_INLINE Columns<S, Rows, Bands> operands(const Word* words, int exponent) {
    if constexpr (F.spectra && F.data == S) {
      Columns<S, Rows, Bands> columns;
      HW_UNROLL
      for (int i = 0; i < Rows / 8 * Bands; ++i) {
        const Word* const upper = words + i / Bands * 2 * Piece::kWords + i % Bands / 2;
        columns.band[i % Bands].part[0][i / Bands] =
            ptx::gather_halves(upper[0], upper[Piece::kWords], i % 2 == 1);
      }
      return columns;
    } else {
      const float factor = F.spectra ? 1 : power_of_two(-exponent);
      return scaled<S>(words, [&](int /*block*/) { return factor; });
    }
  }
};

// Rescale in one step, for a factor that is in range.
struct PlainScale {
  float factor;

  HW_INLINE float operator()(float value, float addend) const { return value * factor + addend; }
};

// Undoes the scale of results, unless they are spectra, and writes them. A team's warps write
// `Apart` columns from each other.
template <LineFormat F, int Rows, int Pitch, int Apart, class Scale, class Dock>
class LineWriter {
 public:
  HW_INLINE LineWriter(const LineView<F>& line, Scale rescale, float addend, Dock& dock, int member)
      : line_(line), rescale_(rescale), addend_(addend), dock_(dock), member_(member) {}

  // The 16 rows of a strip, as far as there are any. `first` is where the team's first warp starts.
  template <int Bands>
  HW_INLINE void write(int first, int strip, const Sums (&sums)[Bands]) const {
    constexpr int kRun = 2 * Bands;
    const auto position = [&](unsigned thread, unsigned i) {
      const unsigned row = 16 * strip + 8 * (i / kRun) + thread % 32 / 4;
      return static_cast<int>(first + thread / 32 * Apart + row * Pitch + thread % 4 * kRun +
                              i % kRun);
    };
    float values[kRuns * kRun];
    HW_UNROLL
    for (int i = 0; i < kRuns * kRun; ++i) {
      values[i] = sums[i % Bands].at[i / Bands];
      if constexpr (!F.spectra) values[i] = rescale_(values[i], addend_);
    }
    if constexpr (F.docked) {
      dock_.template ship<F>(values, line_, position);
    } else {
      const int own = first + member_ * Apart + lane() / 4 * Pitch + lane() % 4 * kRun;
      store<kRun>(values, own, strip);
    }
  }

 private:
  static constexpr int kRuns = lesser(Rows / 8, 2);

  template <int Count>
  HW_INLINE void store(const float* values, int own, int strip) const {
    using Piece = Run<F, Count>;
    const auto offset = [&](int i) { return (16 * strip + 8 * (i % kRuns)) * Pitch; };
    const Lines& lines = line_.lines();
    Word gates[greater(F.gates, 1) * kRuns][Piece::kWords] = {};
    HW_UNROLL
    for (int i = 0; i < F.gates * kRuns; ++i)
      Piece::load(gates[i], line_, own, offset(i), i < kRuns ? lines.gate : lines.twin_gate);
    HW_UNROLL
    for (int i = 0; i < greater(F.gates, 1) * kRuns; ++i) {
      float gated[Count];
      HW_UNROLL
      for (int j = 0; j < Count; ++j) {
        gated[j] = values[i % kRuns * Count + j];
        if constexpr (F.gates > 0) gated[j] *= Piece::get(gates[i], j);
      }
      Piece::store(gated, line_, own, offset(i), i < kRuns ? Beside{} : lines.twin);
    }
  }

  LineView<F> line_;
  Scale rescale_;
  float addend_;
  Dock& dock_;
  int member_;
};

// The bias of a channel, or the zero whose addition changes nothing.
template <LineFormat F>
HW_INLINE float bias_of(const LineArguments& arguments, int channel) {
  if (F.spectra || arguments.bias == nullptr) return -0.F;
  constexpr int kBytes = scalar_bytes(F.data);
  Word word = 0;
  ptx::load_if<kBytes>(channel < arguments.channels, &word,
                       static_cast<const char*>(arguments.bias) + channel * kBytes);
  return Run<F, 2>::get(&word, 0);
}

}  // namespace halfwave
