// The way between a line in main memory and the rows of a warp group's warps.
//
// A warp group of one warp has the line itself for its row. A larger one has one more stage, whose
// radix is its number of warps: each warp applies that to some of the line's columns, and takes one
// row of the outcome from shared memory.
#pragma once

#include "kernels/device/warp_group.cuh"
#include "kernels/line/row.cuh"

namespace halfwave {

// sums[j] = warp_tile columns[j]^T
template <Scalar S, int Rows, int RowBlocks>
HW_INLINE void multiply_columns(const FragmentA<S, Rows>& warp_tile,
                                const Columns<S, Rows, RowBlocks>& columns,
                                Accumulator (&sums)[RowBlocks]) {
  for_each_product<RowBlocks, RowBlocks>(
      [&](int /*row_block*/) { return warp_tile; },
      [&](int row_block) { return columns.row_block[row_block]; },
      [&](int row_block, const Accumulator& product) { sums[row_block] = product; });
}

// A matrix of operands in shared memory, which is written by warp tiles and read transposed.
template <Scalar S, int RowWords, int RowBlockWords, int PartWords>
struct SharedMatrix {
  Word* corner;

  template <int RowBlocks>
  HW_INLINE void write(int warp_tile, const Accumulator (&sums)[RowBlocks]) const {
    HW_UNROLL
    for (int j = 0; j < RowBlocks; j += 2) {
      Fragment<S, 4> blocks;
      blocks.set_pair(0, sums[j]);
      blocks.set_pair(1, sums[j + 1]);
      HW_UNROLL
      for (int part = 0; part < blocks.kParts; ++part)
        ptx::store_blocks<RowWords, RowBlockWords>(blocks.part[part], at(warp_tile, j, part));
    }
  }

  // Into the blocks of `columns` from `first` on.
  template <int WarpTiles, int Rows, int RowBlocks>
  HW_INLINE void read(Columns<S, Rows, RowBlocks>& columns, int first = 0) const {
    HW_UNROLL
    for (int i = 0; i < WarpTiles * RowBlocks; i += 2) {
      const int warp_tile = i / RowBlocks, j = i % RowBlocks;
      Fragment<S, 4> blocks;
      HW_UNROLL
      for (int part = 0; part < blocks.kParts; ++part)
        ptx::load_transposed_blocks<RowWords, RowBlockWords>(blocks.part[part],
                                                             at(warp_tile, j, part));
      columns.row_block[j].insert(first + 2 * warp_tile, blocks_of<2>(blocks, 0));
      columns.row_block[j + 1].insert(first + 2 * warp_tile, blocks_of<2>(blocks, 2));
    }
  }

  HW_INLINE Word* at(int warp_tile, int row_block, int part) const {
    return corner + 16 * warp_tile * RowWords + row_block * RowBlockWords + part * PartWords;
  }
};

template <LineShape S>
class LineWarpGroup : public WarpGroup<S.group_warps, S.warp_groups> {
 public:
  using Transform = RowTransform<S>;
  static constexpr int kWarps = S.group_warps;
  static constexpr bool kAlone = kWarps == 1;
  static constexpr int kRowBlocks = Transform::kRowBlocks;
  // A warp's share of the line is so many groups of `across` columns.
  static constexpr int kGroups = kAlone ? 1 : S.down / kWarps;
  static constexpr int kHalfRows = kAlone ? S.down : kWarps;
  static constexpr int kPitch = S.points() / kHalfRows;

  template <LineFormat F>
  using Group = LineSamples<F.loaded(), F.halves * kHalfRows, kPitch, kRowBlocks>;
  template <LineFormat F>
  using Row = typename Transform::template Row<kAlone ? F.halves : 2>;

  using Transpose = ChannelTranspose<S.transpose, S.warp_groups, 32 * kWarps, S.reduction_words()>;
  template <LineFormat F>
  static constexpr int kQuads = kGroups * Group<F>::kSamples / 4;

  // The words that `fetch` fills. Spectra end with their exponent.
  template <LineFormat F>
  static constexpr int kFetched =
      F.channels_last ? Transpose::template words_for<F>(kQuads<F>)
                      : kGroups * Group<F>::kWords + (F.spectra ? 1 : 0);

  // The whole block calls this, and syncs before `load_tables`.
  template <class Real>
  static HW_INLINE void write_tables(Real phase) {
    if constexpr (!kAlone) {
      // The stage's warp tiles, and then those of its transpose.
      write_table<S.operand, 16, 2 * kWarps, 2 * kWarpTiles, S.threads()>(
          ptx::shared_memory() + kTable, [&](int fragment, int row, int column) {
            row += 16 * (fragment % kWarpTiles);
            const bool back = fragment >= kWarpTiles;
            return real_fourier<kWarps>(phase, back ? column : row, back ? row : column);
          });
    }
  }

  HW_INLINE void load_tables() {
    if constexpr (!kAlone)
      stage_ = load_array<Stage, 2 * kWarpTiles, S.in_registers.warp_group>(ptx::shared_memory() +
                                                                            kTable);
  }

  HW_INLINE Word* memory() const {
    return ptx::shared_memory() + kScratch + this->index() * kWarpGroupWords;
  }

  // Starts loading this warp's share.
  template <LineFormat F>
  HW_INLINE void fetch(Word* words, const LineView<F>& line) const {
    if constexpr (F.channels_last) {
      Transpose::template fetch<F, kQuads<F>>(words, line, [](unsigned thread, unsigned i) {
        constexpr int kSamples = Group<F>::kSamples;
        return static_cast<int>((thread / 32 * kGroups + i / kSamples) * S.across) +
               Group<F>::position(thread % 32, i % kSamples);
      });
    } else {
      HW_UNROLL
      for (int i = 0; i < kGroups; ++i)
        Group<F>::load(words + i * Group<F>::kWords, line, group(i) * S.across);
    }
    if constexpr (F.spectra)
      ptx::load_if<4>(line.has(0), words + kFetched<F> - 1, line.exponents());
  }

  template <LineFormat F>
  HW_INLINE void prefetch(const LineView<F>& line, const Beside& other = {}) const {
    if constexpr (F.channels_last) {
      Transpose::template prefetch<F.halves * S.points(), F>(line, other);
    } else {
      Group<F>::prefetch(line, group(0) * S.across, other);
    }
  }

  // Ends the fetch. The warp group must sync between this and `exponent`, and again before
  // `receive`.
  template <LineFormat F>
  HW_INLINE Word measure(Word* words, int slot) {
    if constexpr (F.spectra) return 0;
    if constexpr (F.channels_last) transpose_.template finish_load<F, kQuads<F>>(words);
    float peak = 0;
    HW_UNROLL
    for (int i = 0; i < kGroups; ++i) peak = Group<F>::peak(words + i * Group<F>::kWords, peak);
    return this->start_max(slot, peak);
  }

  template <LineFormat F>
  HW_INLINE int exponent(const Word* words, Word measured, int slot, int top) const {
    if constexpr (F.spectra) return static_cast<int>(words[kFetched<F> - 1]);
    return scale_exponent(this->finish_max(slot, measured), top);
  }

  // Scales and rounds the samples, and sends each row on its way to its warp.
  template <LineFormat F>
  HW_INLINE void send(const Word* words, int exponent, int slot, Row<F>& row) const {
    HW_UNROLL
    for (int i = 0; i < kGroups; ++i) {
      const auto columns =
          Group<F>::template operands<S.operand>(words + i * Group<F>::kWords, exponent);
      if constexpr (kAlone) {
        row = columns;
      } else {
        HW_UNROLL
        for (int warp_tile = 0; warp_tile < kWarpTiles; ++warp_tile) {
          Accumulator sums[kRowBlocks];
          multiply_columns(blocks_of<F.halves * kWarps / 4>(stage_.get(warp_tile), 0), columns,
                           sums);
          group_matrix(i, slot).write(warp_tile, sums);
        }
      }
    }
  }

  template <LineFormat F>
  HW_INLINE void receive(int slot, Row<F>& row) const {
    if constexpr (!kAlone) {
      row_matrix(0, slot).template read<S.down / 16>(row);
      row_matrix(1, slot).template read<S.down / 16>(row, S.down / 8);
    }
  }

  // Ends the inverse FFT of each warp's row and of the line, and stores it.
  template <LineFormat F>
  HW_INLINE void store(const Transform& transform, const typename Transform::Half& half,
                       const LineView<F>& line, int exponent, float bias) {
    if constexpr (!kAlone) {
      transform.template ifft_down<2>(half, [&](int warp_tile, const auto& sums) {
        row_matrix(warp_tile / Transform::kWarpTiles, 0)
            .write(warp_tile % Transform::kWarpTiles, sums);
      });
      this->sync();
    }
    // Warp groups that share a channel transpose must take the same branch.
    if (F.spectra || (!F.channels_last && is_in_range(exponent))) {
      last_stage<F>(transform, half, line, Epilogue<RescaleInRange>(exponent, bias));
    } else {
      last_stage<F>(transform, half, line, Epilogue<>(exponent, bias));
    }
    if (F.spectra && this->member() == 0 && lane() == 0) *line.exponents() = exponent;
  }

 private:
  using Stage = FragmentA<S.operand, greater(2 * kWarps, 16)>;
  static constexpr int kWarpTiles = divide_up(kWarps, 8);
  static constexpr int kTable = S.table_start(S.kWarpGroup);
  static constexpr int kScratch = S.scratch_start();
  static constexpr int kWarpGroupWords = S.warp_group_words();
  static constexpr int kFilterWords = S.filter_words();
  static constexpr int kExchangeWords = S.exchange_words();
  // The exchange is [part][row][half][row block][group][8 slots].
  static constexpr int kHalfRowWords = S.half_row_words();
  static constexpr int kRowBlockWords = 4 * S.down;
  static constexpr int kPartWords = 2 * kWarps * kHalfRowWords;

  template <LineFormat F, class Scale>
  HW_INLINE void last_stage(const Transform& transform, const typename Transform::Half& half,
                            const LineView<F>& line, Epilogue<Scale> epilogue) {
    const LineWriter<F, F.halves * kHalfRows, kPitch, kGroups * S.across, Scale, Transpose> writer(
        line, epilogue, transpose_, this->member());
    if constexpr (kAlone) {
      transform.template ifft_down<F.halves>(
          half, [&](int warp_tile, const auto& sums) { writer.write(0, warp_tile, sums); });
    } else {
      HW_UNROLL
      for (int i = 0; i < kGroups; ++i) {
        Columns<S.operand, 2 * kWarps, kRowBlocks> columns;
        group_matrix(i, 0).template read<kWarpTiles>(columns);
        HW_UNROLL
        for (int warp_tile = 0; 16 * warp_tile < F.halves * kWarps; ++warp_tile) {
          Accumulator sums[kRowBlocks];
          multiply_columns(stage_.get(kWarpTiles + warp_tile), columns, sums);
          writer.write(i * S.across, warp_tile, sums);
        }
      }
    }
  }

  HW_INLINE int group(int i) const { return this->member() * kGroups + i; }
  HW_INLINE Word* exchange(int slot) const {
    return memory() + kFilterWords + slot * kExchangeWords;
  }

  HW_INLINE auto group_matrix(int i, int slot) const {
    return SharedMatrix<S.operand, kHalfRowWords, kRowBlockWords, kPartWords>{exchange(slot) +
                                                                              4 * group(i)};
  }

  HW_INLINE auto row_matrix(int half, int slot) const {
    return SharedMatrix<S.operand, 4, kRowBlockWords, kPartWords>{
        exchange(slot) + (2 * this->member() + half) * kHalfRowWords};
  }

  FragmentArray<Stage, 2 * kWarpTiles, S.in_registers.warp_group> stage_;
  Transpose transpose_;
};

}  // namespace halfwave
