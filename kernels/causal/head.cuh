// Sums the head on tensor cores, joins it with the levels' sums, and stores the results.
// Nothing is scaled or rounded on the way, and a later sample meets only zeros.
#pragma once

#include "kernels/causal/bands.cuh"
#include "kernels/causal/window.cuh"
#include "kernels/device/warp_group.cuh"

namespace halfwave::causal {

template <HeadShape S>
class Head {
 public:
  HW_INLINE explicit Head(const HeadArguments& arguments) : arguments_(arguments) {}

  HW_INLINE void run() {
    if (!take_operands()) return;
    // Later rows have more terms. So tiles are counted from the end, and taken there and back.
    HW_ROLLED
    for (int turn = 0;; ++turn) {
      const int own = turn % 2 == 0 ? group_.index() : S.warp_groups - 1 - group_.index();
      const int first = window_.result_rows() - (turn * S.warp_groups + own + 1) * kTileRows;
      if (first + kTileRows <= 0) return;
      const int number = 32 * group_.member() + lane();
      const Row ahead = row(first + number);
      ahead.line.prefetch_row(ahead.exists && number < kTileRows, ahead.piece.start);
      RowSums sums;
      multiply(first, sums);
      finish(first, sums);
    }
  }

 private:
  static constexpr int kRow = S.kRow;
  static constexpr int kTileRows = RowSums::kRows;
  static constexpr int kVector = S.result_vector;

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
            number >= 0 && number < window_.result_rows() && item < sum_.items};
  }

  // These are summed directly. In a whole sum, so are those that meet only padding.
  HW_INLINE int taps() const { return S.repairs ? sum_.reach() : sum_.head; }
  HW_INLINE int all_taps() const { return S.kind.levels == 0 ? sum_.taps : sum_.head; }

  // Returns whether there is anything to do.
  HW_INLINE bool take_operands() {
    if constexpr (S.repairs) {
      bool doubtful = false;
      for (int number = lane(); number < 1 << S.log_items; number += 32)
        doubtful |= row(number).exists && sum_.doubtful[row(number).line.line()];
      if (ptx::ballot(doubtful) == 0) return false;
    }
    regular_samples_ =
        window_.take_samples([&] { regular_taps_ = window_.take_taps(taps(), all_taps()); });
    ptx::show_to_bulk_stores();
    const Word irregular = votes(!regular_taps_, !regular_samples_);
    regular_taps_ = (irregular & 1) == 0;
    regular_samples_ = (irregular & 2) == 0;
    return true;
  }

  // Syncs the block, and gives a bit for each of the two that any thread has set.
  HW_INLINE Word votes(bool first, bool second) const {
    Word* const warps = ptx::shared_memory();
    warps[group_.warp()] = Word{ptx::ballot(first) != 0} | Word{ptx::ballot(second) != 0} << 1;
    ptx::sync_block();
    Word all = 0;
    HW_UNROLL
    for (int i = 0; i < 4 * S.warp_groups; ++i) all |= warps[i];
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

  // The earlier rows that a row's sequence has.
  HW_INLINE int depth(int number) const {
    const Piece piece = row(number).piece;
    const bool empty = number < 0 || (S.kind.packed && piece.start >= piece.sequence.end);
    return empty ? -1
                 : (piece.start >> S.kLogRow) + arguments_.shift -
                       (piece.sequence.first >> S.kLogRow);
  }

  // The lags that matter to 64 rows end here.
  HW_INLINE int lags_end(int first) const {
    const int deepest = S.kind.packed
                            ? static_cast<int>(ptx::warp_max(
                                  greater(depth(first + lane()), depth(first + 32 + lane())) + 1))
                            : depth(first + kTileRows - 1) + 1;
    return lesser(deepest, arguments_.lag_rows);
  }

  HW_INLINE void multiply(int first, RowSums& totals) const {
    const int end = lags_end(first);
    int depths[4];
    HW_UNROLL
    for (int i = 0; i < 4 && S.masks; ++i) depths[i] = depth(first + 16 * i + Band<S>::lane_row());

    const auto add_row = [&](int lag, int source_part, int tap_part, RowSums& sums) {
      const Band<S> band(window_.band(tap_part) + kRow * lag, group_.member());
      band.multiply(window_.samples(source_part, first, lag), sums, [&](int i, const Word* own) {
        return S.masks && lag > depths[i] ? window_.zeros(source_part) : own;
      });
    };
    // The nearest rows may lie beyond the line's end.
    int lag =
        S.kind.packed ? 0 : greater(depth(first) - ((sum_.sequences.length - 1) >> S.kLogRow), 0);
    if constexpr (S.sums_at_once()) {
      HW_ROLLED
      for (; lag < end; ++lag) add_row(lag, 0, 0, totals);
      return;
    }
    HW_ROLLED
    for (; lag < end; lag += S.lags_at_once()) {
      HW_ROLLED
      for (int order = S.orders() - 1; order >= 0; --order) {
        RowSums sums;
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
        for (int i = 0; i < RowSums::kCount; ++i) totals.at[i] += weight_of(order) * sums.at[i];
      }
    }
  }

  HW_INLINE float* results(int row) const {
    return reinterpret_cast<float*>(ptx::shared_memory()) + S.kResultsStart +
           (group_.index() * S.kResultRows + row) * S.kResultPitch;
  }

  // The results pass through shared memory, which gives each warp whole rows.
  HW_INLINE void finish(int first, const RowSums& sums) const {
    constexpr int kRounds = kTileRows / S.kResultRows;
    constexpr int kLanes = lesser(kRow / kVector, 16);  // That share a row.
    HW_ROLLED
    for (int round = 0; round < kRounds; ++round, first += S.kResultRows) {
      if (first + S.kResultRows <= 0) continue;
      group_.sync();
      float* const own = results(lane() % 4 * 2) + 16 * group_.member() + lane() / 4;
      HW_UNROLL
      for (int which = 0; which < kRounds; ++which) {
        if (which != round) continue;
        HW_UNROLL
        for (int i = 0; i < 16; ++i)
          own[(i / 4 * 8 + i % 2) * S.kResultPitch + i / 2 % 2 * 8] = sums.at[16 * which + i];
      }
      group_.sync();
      const int top = 8 * group_.member();
      if (!regular_taps_ || !regular_samples_) mend_irregular(first + top, results(top));
      HW_UNROLL
      for (int i = 0; i < 8; i += 32 / kLanes) {
        const int number = top + i + lane() / kLanes;
        const Row whole = row(first + number);
        HW_UNROLL
        for (int column = 0; column < kRow; column += kLanes * kVector)
          store(whole, column + lane() % kLanes * kVector, results(number));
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

  // Of a warp's eight rows.
  HW_INLINE void mend_irregular(int first, float* heads) const {
    HW_ROLLED
    for (int place = 0; place < 8 * kRow; place += 32) {
      const Row own = row(first + place / kRow);
      if (!own.exists) continue;
      float& sum = heads[place / kRow * S.kResultPitch + place % kRow + lane()];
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
  const WarpGroup<4, S.warp_groups> group_;
  const Window<S> window_{arguments_};
  bool regular_taps_ = true;
  bool regular_samples_ = true;
};

}  // namespace halfwave::causal
