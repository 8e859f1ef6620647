// From samples to their lowest modes. Each warp works alone, and reads its samples straight into
// the tensor cores' operands: the table's columns are permuted to suit.
#pragma once

#include "kernels/device/complex.cuh"
#include "kernels/device/reduce.cuh"
#include "kernels/modes/rows.cuh"

namespace halfwave::modes {

template <ModesShape S>
class Analysis {
 public:
  HW_INLINE explicit Analysis(const ModesArguments& arguments)
      : arguments_(arguments), job_(arguments) {}

  // The next batch is on its way while this one is multiplied.
  HW_INLINE void run() {
    if (job_.plane >= arguments_.planes) return;
    int tile = job_.first_tile;
    int chunk = 0;
    Batch next = fetch(tile, chunk);
    while (tile < job_.end_tile) {
      Batch batch = next;
      const bool ends_rows = chunk + S.chunks >= arguments_.chunks;
      next = fetch(tile + ends_rows, ends_rows ? 0 : chunk + S.chunks);
      if constexpr (!S.aligned) trim(batch, tile, chunk);
      follow_peak(batch);
      multiply_across(batch, chunk);
      if (ends_rows) multiply_down(tile++);
      chunk = ends_rows ? 0 : chunk + S.chunks;
    }
    S.line() ? write_line() : write_plane();
  }

 private:
  using Own = Row<S>;
  static constexpr int kPieces = kRun / Own::kLoaded;
  static constexpr int kDown = greater(S.down, 1);

  struct Batch {
    typename Own::Piece pieces[2][S.chunks][kPieces];
  };

  template <class Visit>
  static HW_INLINE void for_each_piece(Visit visit) {
    HW_UNROLL
    for (int i = 0; i < 2 * S.chunks * kPieces; ++i)
      visit(i / (S.chunks * kPieces), i / kPieces % S.chunks, i % kPieces);
  }

  HW_INLINE Own row(int tile, int half) const { return {arguments_, job_.plane, tile, half}; }

  HW_INLINE Batch fetch(int tile, int first) const {
    const Own rows[2] = {row(tile, 0), row(tile, 1)};
    Batch batch;
    for_each_piece([&](int half, int chunk, int piece) {
      batch.pieces[half][chunk][piece].load_if(
          tile < job_.end_tile && rows[half].has_any(first + chunk, piece),
          rows[half].address(first + chunk, piece));
    });
    return batch;
  }

  // The ends of a window hold samples of other rows.
  HW_INLINE void trim(Batch& batch, int tile, int first) const {
    const Own rows[2] = {row(tile, 0), row(tile, 1)};
    for_each_piece([&](int half, int chunk, int piece) {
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
  HW_INLINE void follow_peak(const Batch& batch) {
    Values<S.data, 4 / Own::kBytes> peaks;
    for_each_piece([&](int half, int chunk, int piece) {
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
      rows_[i / 4].at[i % 4] *= factor;
      HW_UNROLL
      for (int block = 0; block < kDown; ++block) {
        if (!S.line() || i % 4 < 2) sums_[block][i / 4].at[i % 4] *= factor;
      }
    }
  }

  HW_INLINE void multiply_across(const Batch& batch, int first) {
    const Table<FragmentB<S.operand, kChunk>> table{arguments_.across_table};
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
      const int blocks = (job_.across_share * arguments_.chunks + first + chunk) * S.across;
      HW_UNROLL
      for (int block = 0; block < S.across; ++block)
        add_term(rows_[block], samples, table.get(blocks + block), 0);
    }
  }

  HW_INLINE int across_mode(int block) const {
    return (job_.across_share * S.across + block) * kAcrossModes + quarter();
  }

  // The table's upper rows are cosines, and its lower rows the sines of the same modes.
  HW_INLINE void multiply_down(int tile) {
    const Table<FragmentA<S.operand, kTileRows>> table{arguments_.down_table};
    const Own rows[2] = {row(tile, 0), row(tile, 1)};
    FragmentB<S.operand, kTileRows> columns[S.across];
    HW_UNROLL
    for (int block = 0; block < S.across; ++block) {
      HW_UNROLL
      for (int half = 0; half < 2; ++half) {
        Point<float> z{rows_[block].at[2 * half], rows_[block].at[2 * half + 1]};
        if constexpr (Own::kHasPhase) z = z * rows[half].phase(across_mode(block)).conjugate();
        if constexpr (S.line()) {
          sums_[0][block].at[0] += z.re;
          sums_[0][block].at[1] += z.im;
        } else {
          columns[block].part[0][half] = ptx::transpose(ptx::pack<S.operand>(z.re, z.im));
        }
      }
      rows_[block] = {};
    }
    HW_UNROLL
    for (int down = 0; down < S.down; ++down) {
      const auto waves = table.get((job_.down_share * arguments_.tiles + tile) * S.down + down);
      HW_UNROLL
      for (int block = 0; block < S.across; ++block)
        add_term(sums_[down][block], waves, columns[block], 0);
    }
  }

  HW_INLINE void write(int down, int block, Point<float> z) const {
    const int across = across_mode(block);
    if (down >= arguments_.down_modes || across >= arguments_.across_modes) return;
    const long long row =
        (job_.part * arguments_.planes + job_.plane) * arguments_.down_modes + down;
    const Rescale rescale(exponent_);
    z = z * (arguments_.gain * weight_of(arguments_, across));
    reinterpret_cast<Point<float>*>(arguments_.modes)[row * arguments_.across_modes + across] = {
        rescale(z.re, 0), rescale(z.im, 0)};
  }

  HW_INLINE void write_plane() const {
    HW_UNROLL
    for (int i = 0; i < S.down * S.across; ++i) {
      const float* const sums = sums_[i / S.across][i % S.across].at;
      write((job_.down_share * S.down + i / S.across) * kDownModes + lane_row(), i % S.across,
            {sums[0] + sums[3], sums[1] - sums[2]});
    }
  }

  HW_INLINE void write_line() const {
    HW_UNROLL
    for (int block = 0; block < S.across; ++block) {
      Point<float> z{sums_[0][block].at[0], sums_[0][block].at[1]};
      HW_UNROLL
      for (int mask = 4; mask < 32; mask *= 2) z = z + from_other_lane(z, mask);
      write(lane_row(), block, z);
    }
  }

  const ModesArguments& arguments_;
  const WarpJob job_;
  int exponent_ = kLeastExponent;
  Accumulator rows_[S.across];  // The modes of the rows in hand.
  Accumulator sums_[kDown][S.across];
};

}  // namespace halfwave::modes
