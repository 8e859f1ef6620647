// Sums the head on tensor cores, joins it with the levels' sums, and stores the results.
//
// With each line folded into rows of 64 samples,
//
//   y[r, :] = sum over d of x[r - d, :] T_d          T_d[k, n] = taps[64 d + n - k]
//
// The 8x8 blocks of T_d depend only on their distance from the diagonal, so it is 15 registers.
// Nothing is scaled or rounded on the way, and a later sample meets only zeros.
#pragma once

#include "kernels/causal/window.cuh"

namespace halfwave::causal {

template <HeadShape S>
class Head {
 public:
  HW_INLINE explicit Head(const HeadArguments& arguments) : arguments_(arguments) {}

  HW_INLINE void run() {
    if (!take_operands()) return;
    // Later rows have more terms, so the warps take the tiles there and back.
    const int tiles = divide_up(window_.result_rows(), S.kTileRows);
    HW_ROLLED
    for (int turn = 0; turn * S.kWarps < tiles; ++turn) {
      const int tile = tiles - 1 - turn * S.kWarps - (turn % 2 == 0 ? warp_ : S.kWarps - 1 - warp_);
      if (tile < 0) continue;
      const Row own = row(S.kTileRows * tile + lane());
      own.line.prefetch_row(own.exists, own.piece.start);
      Tile sums;
      multiply(S.kTileRows * tile, own, sums);
      finish(S.kTileRows * tile, sums);
    }
  }

 private:
  static constexpr int kRow = S.kRow;
  static constexpr int kBlocks = kRow / 8;
  static constexpr int kVector = S.result_vector;
  using Tile = Accumulator[2][kBlocks];

  // Of results.
  struct Row {
    Line<S.kind> line;
    Piece piece;
    bool exists;
  };

  HW_INLINE Row row(int number) const {
    const int item = window_.item_of(number);
    return {{sum_, item, window_.channel},
            window_.piece(window_.rows.first + window_.row_of(number)),
            number < window_.result_rows() && item < sum_.items};
  }

  // These are summed directly. In a whole sum, so are those that meet only padding.
  HW_INLINE int taps() const { return S.repairs ? sum_.reach() : sum_.head; }
  HW_INLINE int all_taps() const { return S.kind.levels == 0 ? sum_.taps : sum_.head; }

  // Returns whether there is anything to do.
  HW_INLINE bool take_operands() {
    if constexpr (S.repairs) {
      const Row own = row(lane());
      if (ptx::ballot(own.exists && sum_.doubtful[own.line.line()]) == 0) return false;
    }
    regular_samples_ =
        window_.take_samples([&] { regular_taps_ = window_.take_taps(taps(), all_taps()); });
    const Word irregular = votes(!regular_taps_, !regular_samples_);
    regular_taps_ = (irregular & 1) == 0;
    regular_samples_ = (irregular & 2) == 0;
    return true;
  }

  // Syncs the block, and gives a bit for each of the two that any thread has set.
  HW_INLINE Word votes(bool first, bool second) const {
    Word* const warps = ptx::shared_memory();
    warps[warp_] = Word{ptx::ballot(first) != 0} | Word{ptx::ballot(second) != 0} << 1;
    ptx::sync_block();
    Word all = 0;
    HW_UNROLL
    for (int i = 0; i < S.kWarps; ++i) all |= warps[i];
    return all;
  }

  // A bit for each of the neighbouring results that the row is to make.
  HW_INLINE int wanted(const Row& own, int index) const {
    if (!own.exists || index >= sum_.results) return 0;
    int bits = (1 << kVector) - 1;
    if constexpr (S.kind.packed) {
      const auto below = [&](int end) {
        return (1 << lesser(greater(end - index, 0), kVector)) - 1;
      };
      bits = below(own.piece.sequence.end) & ~below(own.piece.sequence.first);
    }
    if (S.repairs && regular_taps_) bits &= own.line.template nans<kVector>(index);
    return bits;
  }

  // `own` is the tile's row with this lane's number.
  HW_INLINE void multiply(int first, const Row& own, Tile& totals) const {
    const int stretch = (own.piece.start >> S.kLogRow) + arguments_.shift;
    // The earlier rows that this one's sequence has.
    const int depth = own.exists ? stretch - (own.piece.sequence.first >> S.kLogRow) : -1;
    const int depths[2] = {ptx::from_lane(lane() % 16, depth),
                           ptx::from_lane(lane() % 16 + 16, depth)};
    const int end = lesser(static_cast<int>(ptx::warp_max(depth + 1)), arguments_.lag_rows);
    // The nearest rows may lie beyond the line's end.
    int lag = greater(ptx::from_lane(0, stretch) - ((sum_.sequences.length - 1) >> S.kLogRow), 0);

    const auto add_row = [&](int row_lag, int source_part, int tap_part, Tile& sums) {
      const auto samples = [&](int half) {
        return window_.samples(source_part, first + 16 * half + lane() % 16, row_lag,
                               row_lag <= depths[half]) +
               lane() / 16 * 4;
      };
      add_products({samples(0), samples(1)}, window_.band(tap_part) + kRow * row_lag, sums);
    };
    if constexpr (S.sums_at_once()) {
      HW_ROLLED
      for (; lag < end; ++lag) add_row(lag, 0, 0, totals);
      return;
    }
    HW_ROLLED
    for (; lag < end; lag += S.lags_at_once()) {
      HW_ROLLED
      for (int order = S.orders() - 1; order >= 0; --order) {
        Tile sums;
        if constexpr (S.orders() == 1) {
          HW_ROLLED
          for (int i = lag; i < lesser(lag + S.lags_at_once(), end); ++i) add_row(i, 0, 0, sums);
        } else {
          HW_ROLLED
          for (int part = greater(order + 1 - S.tap_parts(), 0);
               part < lesser(order + 1, S.source_parts()); ++part)
            add_row(lag, part, order - part, sums);
        }
        HW_UNROLL
        for (int i = 0; i < 2 * kBlocks * 4; ++i)
          totals[i / 32][i / 4 % 8].at[i % 4] +=
              weight_of(order) * sums[i / 32][i / 4 % 8].at[i % 4];
      }
    }
  }

  // sums += x T_d, for two halves of the tile's rows.
  static HW_INLINE void add_products(const Word* const (&samples)[2], const Word* band,
                                     Tile& sums) {
    band += lane() / 4 - lane() % 4 * 2;
    Word diagonals[2 * kBlocks - 1];
    HW_UNROLL
    for (int i = 0; i < 2 * kBlocks - 1; ++i) diagonals[i] = band[8 * (kBlocks - 1 - i)];
    HW_UNROLL
    for (int i = 0; i < kBlocks; ++i) {
      const int half = i % 2, summed = i - half;
      Word blocks[4];
      ptx::load_blocks<false>(blocks, samples[half] + 4 * summed);
      HW_UNROLL
      for (int made = 0; made < kBlocks; ++made)
        ptx::mma<S.operand(), 16>(sums[half][made].at, blocks,
                                  diagonals + kBlocks - 1 - made + summed);
    }
  }

  HW_INLINE float* results() const {
    return reinterpret_cast<float*>(ptx::shared_memory()) + S.kResultsStart +
           warp_ * 8 * S.kResultPitch;
  }

  // Eight rows at a time pass through shared memory, which gives each lane neighbours.
  HW_INLINE void finish(int first, const Tile& sums) const {
    HW_ROLLED
    for (int quarter = 0; quarter < 4 && first < window_.result_rows(); ++quarter, first += 8) {
      ptx::sync_warp();
      float* const own = results() + lane() / 4 * S.kResultPitch + lane() % 4 * 2;
      HW_UNROLL
      for (int which = 0; which < 4; ++which) {
        if (which != quarter) continue;
        HW_UNROLL
        for (int i = 0; i < kBlocks; ++i) {
          const float* const pair = sums[which / 2][i].at + which % 2 * 2;
          store_words<2>(Values<Scalar::kFp32, 2>::of(pair).words, own + 8 * i);
        }
      }
      ptx::sync_warp();
      if (!regular_taps_ || !regular_samples_) mend_irregular(first);
      HW_UNROLL_4
      for (int i = 0; i < 8 * kRow; i += 32 * kVector) {
        const int place = i + lane() * kVector;
        store(row(first + place / kRow), place % kRow, results() + place / kRow * S.kResultPitch);
      }
    }
  }

  HW_INLINE void store(const Row& own, int column, const float* heads) const {
    constexpr int kRun = lesser(kVector, 4);
    const int index = own.piece.start + column;
    const int bits = wanted(own, index);
    if (bits == 0) return;
    float sums[kVector];
    HW_UNROLL
    for (int i = 0; i < kVector; i += kRun) {
      Values<Scalar::kFp32, kRun> run;
      load_words<kRun>(run.words, heads + column + i);
      HW_UNROLL
      for (int j = 0; j < kRun; ++j) sums[i + j] = run.get(j);
    }
    own.line.add_bias_and_skip(index, sums);
    own.line.add_levels(index, own.piece.sequence, sums);
    own.line.store(index, sums, bits);
    if (S.kind.levels > 0 && sum_.doubtful != nullptr) {
      float any = 0;
      HW_UNROLL
      for (const float sum : sums) any += ptx::magnitude(sum);
      if (is_nan(any)) sum_.doubtful[own.line.line()] = true;
    }
  }

  HW_INLINE void mend_irregular(int first) const {
    HW_ROLLED
    for (int place = 0; place < 8 * kRow; place += 32) {
      const Row own = row(first + place / kRow);
      if (!own.exists) continue;
      float& sum = results()[place / kRow * S.kResultPitch + place % kRow + lane()];
      const int start = sum_.first + own.piece.start + place % kRow;
      sum = regular_taps_ ? sum + irregular_terms(own, start)
                          : own.line.sum_terms(start + lane(), own.piece.sequence, all_taps());
    }
    ptx::sync_warp();
  }

  // Of 32 results from a time on. The warp looks for their samples together.
  HW_INLINE float irregular_terms(const Row& own, int start) const {
    const int end = lesser(start + 32, own.piece.sequence.end);
    float sum = 0;
    HW_ROLLED
    for (int first = greater(start + 1 - taps(), own.piece.sequence.first); first < end;
         first += 32) {
      const bool irregular =
          first + lane() < end && !window_.is_regular(own.line.sample(first + lane()));
      Word found = ptx::ballot(irregular);
      if (found == 0) continue;
      HW_ROLLED
      for (int time = first; found != 0; found >>= 1, ++time) {
        const int lag = start + lane() - time;
        if (found % 2 == 1 && lag >= 0 && lag < taps())
          sum += own.line.sample(time) * own.line.tap(lag);
      }
      if (ptx::ballot(!is_nan(sum)) == 0) break;
    }
    return sum;
  }

  const HeadArguments& arguments_;
  const Sum& sum_ = arguments_.sum;
  const int warp_ = ptx::from_lane(0, ptx::thread_index() / 32);
  const Window<S> window_{arguments_};
  bool regular_taps_ = true;
  bool regular_samples_ = true;
};

}  // namespace halfwave::causal
