// From samples to their lowest modes. Each warp works alone. A lane fetches the very samples that
// it gives the tensor cores: the table's columns are permuted to suit.
#pragma once

#include "kernels/modes/rows.cuh"

namespace halfwave::modes {

template <ModesShape S>
struct Batch {
  static constexpr int kPieces = kRun / Row<S>::kLoaded;

  template <class Visit>
  static HW_INLINE void for_each_piece(Visit visit) {
    HW_UNROLL
    for (int i = 0; i < 2 * S.chunks * kPieces; ++i)
      visit(i, i / (S.chunks * kPieces), i / kPieces % S.chunks, i % kPieces);
  }

  typename Row<S>::Piece pieces[2][S.chunks][kPieces];
};

// Keeps a warp's next batches on their way to shared memory, from one job to the next.
template <ModesShape S>
class Fetcher {
 public:
  HW_INLINE explicit Fetcher(const ModesArguments& arguments)
      : arguments_(arguments), job_(arguments) {
    HW_ROLLED
    for (int i = 0; i + 1 < S.batches; ++i) start_next();
  }

  HW_INLINE Batch<S> next() {
    start_next();
    ptx::finish_copy_groups<S.batches - 1>();
    Batch<S> batch;
    Batch<S>::for_each_piece([&](int i, int half, int chunk, int piece) {
      load_words<4>(batch.pieces[half][chunk][piece].words, place(i));
    });
    return batch;
  }

 private:
  HW_INLINE Row<S> row(int half) const { return {arguments_, job_.plane, tile_, half}; }
  HW_INLINE Word* place(int piece) const { return own_ + slot_ * S.batch_words() + 128 * piece; }

  HW_INLINE void start_next() {
    if (job_.plane < arguments_.planes) {
      Batch<S>::for_each_piece([&](int i, int half, int chunk, int piece) {
        ptx::start_copy_or_clear<true>(rows_[half].has_any(chunk_ + chunk, piece), place(i),
                                       rows_[half].address(chunk_ + chunk, piece));
      });
      chunk_ += S.chunks;
      if (chunk_ >= arguments_.chunks) start_rows();
    }
    ptx::end_copy_group();
    slot_ = (slot_ + 1) % S.batches;
  }

  HW_INLINE void start_rows() {
    chunk_ = 0;
    if (++tile_ == job_.end_tile) {
      job_.advance(arguments_);
      tile_ = job_.first_tile;
    }
    rows_[0] = row(0);
    rows_[1] = row(1);
  }

  const ModesArguments& arguments_;
  WarpJob<S> job_;
  int tile_ = job_.first_tile;
  int chunk_ = 0;
  unsigned slot_ = 0;
  Row<S> rows_[2] = {row(0), row(1)};
  Word* own_ = warp_memory<S>() + 4 * lane();
};

// One job.
template <ModesShape S>
class Analysis {
 public:
  static HW_INLINE void run(const ModesArguments& arguments) {
    const Word* const tables = start_tables<S>(arguments);
    ptx::end_copy_group();
    Fetcher<S> fetcher(arguments);
    ptx::finish_copy_groups<S.batches - 1>();
    ptx::sync_block();
    for (WarpJob<S> job(arguments); job.plane < arguments.planes; job.advance(arguments))
      Analysis(arguments, job, tables).analyse(fetcher);
  }

 private:
  using Own = Row<S>;
  static constexpr int kDown = greater(S.down, 1);

  HW_INLINE Analysis(const ModesArguments& arguments, const WarpJob<S>& job, const Word* tables)
      : arguments_(arguments), job_(job), tables_(tables) {}

  HW_INLINE void analyse(Fetcher<S>& fetcher) {
    HW_ROLLED
    for (int tile = job_.first_tile; tile < job_.end_tile; ++tile) {
      const Own rows[2] = {{arguments_, job_.plane, tile, 0}, {arguments_, job_.plane, tile, 1}};
      Accumulator modes[S.across];
      HW_ROLLED
      for (int chunk = 0; chunk < arguments_.chunks; chunk += S.chunks) {
        Batch<S> batch = fetcher.next();
        if constexpr (!S.aligned) trim(batch, rows, chunk);
        follow_peak(batch, modes);
        multiply_across(batch, chunk, modes);
      }
      multiply_down(tile, rows, modes);
    }
    S.line() ? write_line() : write_plane();
  }

  // The ends of a window hold samples of other rows.
  HW_INLINE void trim(Batch<S>& batch, const Own (&rows)[2], int first) const {
    Batch<S>::for_each_piece([&](int /*index*/, int half, int chunk, int piece) {
      const Own& own = rows[half];
      if (own.has_all(first + chunk, piece) || !own.has_any(first + chunk, piece)) return;
      constexpr int kEach = 4 / Own::kBytes;
      HW_UNROLL
      for (int i = 0; i < Own::kLoaded; ++i) {
        const Word bits = kEach == 1 ? ~0U : 0xffffU << i % 2 * 16;
        if (!own.has(own.column(first + chunk, piece) + i))
          batch.pieces[half][chunk][piece].words[i / kEach] &= ~bits;
      }
    });
  }

  // The scale is that of the highest sample so far, so the sums come down when a higher one comes.
  HW_INLINE void follow_peak(const Batch<S>& batch, Accumulator (&modes)[S.across]) {
    Values<S.data, 4 / Own::kBytes> peaks;
    Batch<S>::for_each_piece([&](int /*index*/, int half, int chunk, int piece) {
      HW_UNROLL
      for (const Word word : batch.pieces[half][chunk][piece].words) {
        if constexpr (S.data == Scalar::kFp32) {
          peaks.words[0] = __builtin_bit_cast(
              Word, ptx::max_magnitude(peaks.get(0), __builtin_bit_cast(float, word)));
        } else {
          peaks.words[0] = ptx::max_magnitudes<S.data>(peaks.words[0], word);
        }
      }
    });
    const float peak =
        ptx::max_magnitude(ptx::magnitude(peaks.get(0)), peaks.get(4 / Own::kBytes - 1));
    const int exponent =
        scale_exponent(ptx::warp_max(__builtin_bit_cast(Word, peak)), arguments_.top);
    if (exponent <= exponent_) return;
    const float factor = power_of_two(exponent_ - exponent);
    exponent_ = exponent;
    HW_UNROLL
    for (int i = 0; i < 4 * S.across; ++i) {
      modes[i / 4].at[i % 4] *= factor;
      HW_UNROLL
      for (int block = 0; block < kDown; ++block) sums_[block][i / 4].at[i % 4] *= factor;
    }
  }

  HW_INLINE void multiply_across(const Batch<S>& batch, int first,
                                 Accumulator (&modes)[S.across]) const {
    using Waves = FragmentB<S.operand, kChunk>;
    const Table<Waves> table{tables_ + (job_.across_share * arguments_.chunks + first) * S.across *
                                           Waves::kWords};
    const float scale = power_of_two(-exponent_);
    HW_UNROLL
    for (int chunk = 0; chunk < S.chunks; ++chunk) {
      FragmentA<S.operand, kChunk> samples;
      HW_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const int column = i / 2 * 2;
        const auto& piece = batch.pieces[i % 2][chunk][column / Own::kLoaded];
        samples.set(i, piece.get(column % Own::kLoaded) * scale,
                    piece.get(column % Own::kLoaded + 1) * scale);
      }
      HW_UNROLL
      for (int block = 0; block < S.across; ++block)
        accumulate(modes[block], samples, table.get(chunk * S.across + block));
    }
  }

  // Tensor cores cut their sums short, which over a long one would show in fp32.
  template <class A, class B>
  static HW_INLINE void accumulate(Accumulator& sums, const A& a, const B& b) {
    if constexpr (S.operand == Scalar::kSplit) {
      Accumulator step;
      add_products(step, a, b);
      HW_UNROLL
      for (int i = 0; i < 4; ++i) sums.at[i] += step.at[i];
    } else {
      add_products(sums, a, b);
    }
  }

  HW_INLINE int across_mode(int block) const {
    return (job_.across_share * S.across + block) * kAcrossModes + quarter();
  }

  // The table's upper rows are cosines, and its lower rows the sines of the same frequencies.
  HW_INLINE void multiply_down(int tile, const Own (&rows)[2],
                               const Accumulator (&modes)[S.across]) {
    using Waves = FragmentA<S.operand, kTileRows>;
    FragmentB<S.operand, kTileRows> columns[S.across];
    HW_UNROLL
    for (int i = 0; i < 2 * S.across; ++i) {
      const int block = i / 2;
      Point<float> z{modes[block].at[i % 2 * 2], modes[block].at[i % 2 * 2 + 1]};
      if constexpr (Own::kHasPhase) z = z * rows[i % 2].phase(across_mode(block)).conjugate();
      if constexpr (S.line()) {
        sums_[0][block].at[0] += z.re;
        sums_[0][block].at[1] += z.im;
      } else {
        columns[block].set(i % 2, z.re, z.im);
        HW_UNROLL
        for (auto& part : columns[block].part) part[i % 2] = ptx::transpose(part[i % 2]);
      }
    }
    const Table<Waves> table{tables_ + arguments_.across_words +
                             (job_.down_share * arguments_.tiles + tile) * S.down * Waves::kWords};
    HW_UNROLL
    for (int down = 0; down < S.down; ++down) {
      const Waves waves = table.get(down);
      HW_UNROLL
      for (int block = 0; block < S.across; ++block)
        accumulate(sums_[down][block], waves, columns[block]);
    }
  }

  HW_INLINE void write(int down, int block, Point<float> z) const {
    const int across = across_mode(block);
    const long long first = (1LL * job_.part * arguments_.planes + job_.plane) *
                            arguments_.down_modes * arguments_.across_modes;
    const Rescale rescale(exponent_);
    z = z * (arguments_.gain * weight_of(arguments_, across));
    const float parts[2] = {rescale(z.re, 0), rescale(z.im, 0)};
    Values<Scalar::kFp32, 2>::of(parts).store_if(
        down >= 0 && down < arguments_.down_modes && across < arguments_.across_modes,
        arguments_.modes + 2 * first + 2 * (down * arguments_.across_modes + across));
  }

  // One cosine and one sine give a frequency and its negative.
  HW_INLINE void write_plane() const {
    const int middle = arguments_.down_modes / 2;
    HW_UNROLL
    for (int i = 0; i < S.down * S.across; ++i) {
      const float* const sums = sums_[i / S.across][i % S.across].at;
      const int frequency = (job_.down_share * S.down + i / S.across) * kDownModes + lane_row();
      write(middle + frequency, i % S.across, {sums[0] + sums[3], sums[1] - sums[2]});
      write(frequency > 0 ? middle - frequency : -1, i % S.across,
            {sums[0] - sums[3], sums[1] + sums[2]});
    }
  }

  // The eight rows of lanes add up their sums, and halve at each step those that they keep.
  HW_INLINE void write_line() const {
    constexpr int kEach = divide_up(S.across, 8);
    Point<float> sums[8 * kEach] = {};
    HW_UNROLL
    for (int block = 0; block < S.across; ++block)
      sums[block] = {sums_[0][block].at[0], sums_[0][block].at[1]};
    HW_UNROLL
    for (int step = 0; step < 3; ++step) {
      const int rows = 4 >> step;
      const bool upper = (lane_row() & rows) != 0;
      const auto kept = [&](float low, float high) {
        return (upper ? high : low) + ptx::shuffle_xor(upper ? low : high, 4 * rows);
      };
      HW_UNROLL
      for (int i = 0; i < 4 * kEach; ++i) {
        const Point<float> high = sums[i + rows * kEach];
        if (i < rows * kEach) sums[i] = {kept(sums[i].re, high.re), kept(sums[i].im, high.im)};
      }
    }
    HW_UNROLL
    for (int i = 0; i < kEach; ++i) {
      const int block = lane_row() * kEach + i;
      write(block < S.across ? 0 : -1, block, sums[i]);
    }
  }

  const ModesArguments& arguments_;
  const WarpJob<S>& job_;
  const Word* tables_;
  int exponent_ = kLeastExponent;
  Accumulator sums_[kDown][S.across];
};

}  // namespace halfwave::modes
