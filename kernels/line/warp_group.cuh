// The way between a line in main memory and the rows of a team's warps.
//
// A team of one warp has the line itself for its row. A larger one has one more stage, whose radix
// is its number of warps: each warp applies that to some of the line's columns, and takes one row
// of the outcome from shared memory.
#pragma once

#include "kernels/device/warp_group.cuh"
#include "kernels/line/row.cuh"

namespace halfwave {

// sums[j] = strip columns.band[j]^T
template <Scalar S, int Rows, int Bands>
HW_INLINE void apply_strip(const Strip<S, Rows>& strip, const Columns<S, Rows, Bands>& columns,
                           Sums (&sums)[Bands]) {
  for_each_product<Bands, Bands>([&](int /*band*/) { return strip; },
                                 [&](int band) { return columns.band[band]; },
                                 [&](int band, const Sums& product) { sums[band] = product; });
}

// A matrix of operands in shared memory, which is written by strips and read transposed.
template <Scalar S, int RowWords, int BandWords, int PartWords>
struct SharedMatrix {
  Word* corner;

  template <int Bands>
  HW_INLINE void write(int strip, const Sums (&sums)[Bands]) const {
    HW_UNROLL
    for (int j = 0; j < Bands; j += 2) {
      Fragment<S, 4> blocks;
      blocks.set_pair(0, sums[j]);
      blocks.set_pair(1, sums[j + 1]);
      HW_UNROLL
      for (int part = 0; part < blocks.kParts; ++part)
        ptx::store_blocks<RowWords, BandWords>(blocks.part[part], at(strip, j, part));
    }
  }

  // Into the blocks of `columns` from `first` on.
  template <int Strips, int Rows, int Bands>
  HW_INLINE void read(Columns<S, Rows, Bands>& columns, int first = 0) const {
    HW_UNROLL
    for (int i = 0; i < Strips * Bands; i += 2) {
      const int strip = i / Bands, j = i % Bands;
      Fragment<S, 4> blocks;
      HW_UNROLL
      for (int part = 0; part < blocks.kParts; ++part)
        ptx::load_transposed_blocks<RowWords, BandWords>(blocks.part[part], at(strip, j, part));
      columns.band[j].insert(first + 2 * strip, blocks_of<2>(blocks, 0));
      columns.band[j + 1].insert(first + 2 * strip, blocks_of<2>(blocks, 2));
    }
  }

  HW_INLINE Word* at(int strip, int band, int part) const {
    return corner + 16 * strip * RowWords + band * BandWords + part * PartWords;
  }
};

template <LineShape S>
class LineTeam : public Team<S.team_warps, S.teams> {
 public:
  using Transform = RowTransform<S>;
  static constexpr int kWarps = S.team_warps;
  static constexpr bool kAlone = kWarps == 1;
  static constexpr int kBands = Transform::kBands;
  // A warp's share of the line is so many groups of `across` columns.
  static constexpr int kGroups = kAlone ? 1 : S.down / kWarps;
  static constexpr int kHalfRows = kAlone ? S.down : kWarps;
  static constexpr int kPitch = S.points() / kHalfRows;

  template <LineFormat F>
  using Group = LineSamples<F.landed(), F.halves * kHalfRows, kPitch, kBands>;
  template <LineFormat F>
  using Row = typename Transform::template Row<kAlone ? F.halves : 2>;

  using Dock = LineDock<S.dock, S.teams, 32 * kWarps, S.reduction_words()>;
  template <LineFormat F>
  static constexpr int kQuads = kGroups * Group<F>::kSamples / 4;

  // The words that `fetch` fills. Spectra end with their exponent.
  template <LineFormat F>
  static constexpr int kFetched = F.docked ? Dock::template words_for<F>(kQuads<F>)
                                           : kGroups * Group<F>::kWords + (F.spectra ? 1 : 0);

  // The whole block calls this, and syncs before `load_tables`.
  template <class Real>
  static HW_INLINE void write_tables(Real phase) {
    if constexpr (!kAlone) {
      // The stage's strips, and then those of its transpose.
      write_table<S.operand, 16, 2 * kWarps, 2 * kStrips, S.threads()>(
          ptx::shared_memory() + kTable, [&](int piece, int row, int column) {
            row += 16 * (piece % kStrips);
            const bool back = piece >= kStrips;
            return real_fourier<kWarps>(phase, back ? column : row, back ? row : column);
          });
    }
  }

  HW_INLINE void load_tables() {
    if constexpr (!kAlone)
      stage_ = shelve<Stage, 2 * kStrips, S.held.team>(ptx::shared_memory() + kTable);
  }

  HW_INLINE Word* memory() const {
    return ptx::shared_memory() + kScratch + this->index() * kTeamWords;
  }

  // Starts loading this warp's share.
  template <LineFormat F>
  HW_INLINE void fetch(Word* words, const LineView<F>& line) const {
    if constexpr (F.docked) {
      Dock::template fetch<F, kQuads<F>>(words, line, [](unsigned thread, unsigned i) {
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
    if constexpr (F.docked) {
      Dock::template prefetch<F.halves * S.points(), F>(line, other);
    } else {
      Group<F>::prefetch(line, group(0) * S.across, other);
    }
  }

  // Ends the fetch. The team must sync between this and `exponent`, and again before `receive`.
  template <LineFormat F>
  HW_INLINE Word measure(Word* words, int slot) {
    if constexpr (F.spectra) return 0;
    if constexpr (F.docked) dock_.template land<F, kQuads<F>>(words);
    float peak = 0;
    HW_UNROLL
    for (int i = 0; i < kGroups; ++i) peak = Group<F>::peak(words + i * Group<F>::kWords, peak);
    return this->offer(slot, peak);
  }

  template <LineFormat F>
  HW_INLINE int exponent(const Word* words, Word measured, int slot, int top) const {
    if constexpr (F.spectra) return static_cast<int>(words[kFetched<F> - 1]);
    return scale_exponent(this->collect(slot, measured), top);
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
        for (int strip = 0; strip < kStrips; ++strip) {
          Sums sums[kBands];
          apply_strip(blocks_of<F.halves * kWarps / 4>(stage_.get(strip), 0), columns, sums);
          group_matrix(i, slot).write(strip, sums);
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

  // Ends the synthesis of each warp's row and of the line, and stores it.
  template <LineFormat F>
  HW_INLINE void store(const Transform& transform, const typename Transform::Half& half,
                       const LineView<F>& line, int exponent, float addend) {
    if constexpr (!kAlone) {
      transform.template synthesise_down<2>(half, [&](int strip, const auto& sums) {
        row_matrix(strip / Transform::kStrips, 0).write(strip % Transform::kStrips, sums);
      });
      this->sync();
    }
    // Teams that share a dock must take the same branch.
    if (F.spectra || (!F.docked && is_in_range(exponent))) {
      last_stage<F>(transform, half, line, PlainScale{power_of_two(exponent)}, addend);
    } else {
      last_stage<F>(transform, half, line, Rescale(exponent), addend);
    }
    if (F.spectra && this->member() == 0 && lane() == 0) *line.exponents() = exponent;
  }

 private:
  using Stage = Strip<S.operand, greater(2 * kWarps, 16)>;
  static constexpr int kStrips = divide_up(kWarps, 8);
  static constexpr int kTable = S.table_start(S.kTeam);
  static constexpr int kScratch = S.scratch_start();
  static constexpr int kTeamWords = S.team_words();
  static constexpr int kFilterWords = S.filter_words();
  static constexpr int kExchangeWords = S.exchange_words();
  // The exchange is [part][row][half][band][group][8 slots].
  static constexpr int kHalfRowWords = S.half_row_words();
  static constexpr int kBandWords = 4 * S.down;
  static constexpr int kPartWords = 2 * kWarps * kHalfRowWords;

  template <LineFormat F, class Scale>
  HW_INLINE void last_stage(const Transform& transform, const typename Transform::Half& half,
                            const LineView<F>& line, Scale scale, float addend) {
    const LineWriter<F, F.halves * kHalfRows, kPitch, kGroups * S.across, Scale, Dock> writer(
        line, scale, addend, dock_, this->member());
    if constexpr (kAlone) {
      transform.template synthesise_down<F.halves>(
          half, [&](int strip, const auto& sums) { writer.write(0, strip, sums); });
    } else {
      HW_UNROLL
      for (int i = 0; i < kGroups; ++i) {
        Columns<S.operand, 2 * kWarps, kBands> columns;
        group_matrix(i, 0).template read<kStrips>(columns);
        HW_UNROLL
        for (int strip = 0; 16 * strip < F.halves * kWarps; ++strip) {
          Sums sums[kBands];
          apply_strip(stage_.get(kStrips + strip), columns, sums);
          writer.write(i * S.across, strip, sums);
        }
      }
    }
  }

  HW_INLINE int group(int i) const { return this->member() * kGroups + i; }
  HW_INLINE Word* exchange(int slot) const {
    return memory() + kFilterWords + slot * kExchangeWords;
  }

  HW_INLINE auto group_matrix(int i, int slot) const {
    return SharedMatrix<S.operand, kHalfRowWords, kBandWords, kPartWords>{exchange(slot) +
                                                                          4 * group(i)};
  }

  HW_INLINE auto row_matrix(int half, int slot) const {
    return SharedMatrix<S.operand, 4, kBandWords, kPartWords>{
        exchange(slot) + (2 * this->member() + half) * kHalfRowWords};
  }

  Shelf<Stage, 2 * kStrips, S.held.team> stage_;
  Dock dock_;
};

}  // namespace halfwave
