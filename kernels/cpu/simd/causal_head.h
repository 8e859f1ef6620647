// The head of a causal sum, and what follows it: see core/causal/sum.h. A vector holds neighbouring
// results, so no later sample is ever multiplied.
#pragma once

#include "kernels/cpu/simd/lines.h"

namespace halfwave::cpu::HALFWAVE_SET {

template <class Real>
class CausalHead {
 public:
  static constexpr int kSegment = 8192;  // Results that are made at a time.

  explicit CausalHead(const causal::Sum& sum) : sum_(sum) {}

  void run(int item, int channel, Interval indices) {
    const int64_t filter = sum_.filters.offset(item, channel);
    if (std::exchange(filter_, filter) != filter) taken_ = 0;
    item_ = item;
    channel_ = channel;
    const causal::Sequences& all = sum_.sequences;
    if (all.offsets == nullptr) return make(indices, all.at(0));
    for (int i = all.index_around(indices.first); i < all.count && all.at(i).first < indices.end;
         ++i) {
      const Interval own{greater(all.at(i).first, indices.first),
                         lesser(all.at(i).end, indices.end)};
      if (own.first < own.end) make(own, all.at(i));
    }
  }

 private:
  using Run = RunOf<Real>;
  static constexpr int kWidth = sizeof(Run) / sizeof(Real);
  static constexpr int kRuns = 8;
  static constexpr int kBlock = kRuns * kWidth;

  void make(Interval indices, Interval sequence) {
    const int count = indices.end - indices.first;
    const Interval times{sum_.first + indices.first, sum_.first + indices.end};
    // A tap that is not finite spoils even the results that it does not reach.
    const bool whole = sum_.kind.levels == 0 || sum_.margin > 0;
    take_taps(whole && sum_.padding == causal::Padding::kMultiplied ? sum_.taps : sum_.head);
    Real* const results = results_.with_room(count + kBlock);
    const bool finite = finite_;
    sum_directly(times, sequence, finite || !whole ? sum_.head : sum_.taps, results);
    if (sum_.kind.levels > 0 && (finite || !whole)) add_levels(times, sequence, results);
    for (const causal::GatedLines& lines : {sum_.result, sum_.second_result}) {
      if (lines.values.data == nullptr) continue;
      Real* gated = results;
      if (lines.gate.data != nullptr) {
        gated = window_.with_room(count + kLanes);
        line(lines.gate, sum_.kind.source).read(indices, gated);
        multiply_runs(gated, results, count);
      }
      line(lines.values, sum_.kind.result).write(indices, gated);
    }
  }

  [[nodiscard]] StridedLine line(const causal::Lines& lines, Scalar element) const {
    return {lines, item_, channel_, element, sum_.kind.direction()};
  }

  void take_taps(int count) {
    if (count <= taken_) return;
    Real* const taps = taps_.with_room(count + kLanes);
    std::fill_n(taps + count, kLanes, 0);
    StridedLine(sum_.filters, item_, channel_, sum_.kind.taps, sum_.kind.tap_direction())
        .read({0, count}, taps);
    Run zeros{};
    for (int i = 0; i < count; i += kWidth) zeros += load_run(taps + i) * 0;
    finite_ = all_lanes(zeros == 0);
    taken_ = count;
  }

  // With the bias and the skip. It may write a block beyond the results.
  void sum_directly(Interval times, Interval sequence, int taps, Real* results) {
    take_taps(taps);
    const int count = times.end - times.first;
    const int lags = finite_ ? lesser(taps, times.end - sequence.first) : taps;
    const Interval reached{times.first - lags + 1, times.first + round_up(count, kBlock)};
    Real* const window = window_.with_room(reached.end - reached.first + kLanes);
    read_source(reached, {sequence.first, lesser(sequence.end, times.end)}, window);
    const Real* const samples = window + lags - 1;
    std::fill_n(results, round_up(count, kBlock), 0);
    if (finite_) {
      for (int i = 0; i < count; i += kBlock) {
        const int end = lesser(lags, times.first + i + kBlock - sequence.first);
        for (int lag = greater(times.first + i - sequence.end, 0); lag < end;
             lag += causal::kTermsAtOnce)
          add_block(samples + i, {lag, lesser(lag + causal::kTermsAtOnce, end)}, results + i);
      }
    } else {
      for (int i = 0; i < count; ++i) {
        for (int lag = 0; lag < lags && !is_nan(results[i]); ++lag) {
          const int time = times.first + i - lag;
          if (sum_.counts(time >= sequence.first && time < sequence.end, samples[i - lag]))
            results[i] += samples[i - lag] * taps_.data()[lag];
        }
      }
    }
    const auto add = [&](auto addend) {
      for (int i = 0; i < count; i += kWidth)
        store_run(results + i, load_run(results + i) + addend(i));
    };
    if (sum_.bias != nullptr) add([own = bias()](int /*i*/) { return own; });
    if (sum_.skip != nullptr) add([&, own = skip()](int i) { return own * load_run(samples + i); });
  }

  // Taps that are a vector apart meet the same vectors of samples, so four of them share each load.
  void add_block(const Real* samples, Interval lags, Real* results) const {
    constexpr int kShared = 4;
    const Real* const taps = taps_.data();
    Run sums[kRuns] = {};
    int lag = lags.first;
    for (; lag + kShared * kWidth <= lags.end; lag += (kShared - 1) * kWidth) {
      for (const int end = lag + kWidth; lag < end; ++lag) {
        HW_UNROLL
        for (int from = 1 - kShared; from < kRuns; ++from) {
          const Run run = load_run(samples + from * kWidth - lag);
          HW_UNROLL
          for (int i = 0; i < kShared; ++i) {
            if (from + i >= 0 && from + i < kRuns) sums[from + i] += run * taps[lag + i * kWidth];
          }
        }
      }
    }
    for (; lag < lags.end; ++lag) {
      HW_UNROLL
      for (int i = 0; i < kRuns; ++i) sums[i] += load_run(samples + i * kWidth - lag) * taps[lag];
    }
    HW_UNROLL
    for (int i = 0; i < kRuns; ++i)
      store_run(results + i * kWidth, load_run(results + i * kWidth) + sums[i]);
  }

  // A stretch at a time, in which each level has one noise, and either reaches all or none.
  void add_levels(Interval times, Interval sequence, Real* results) {
    const int own_line = item_ * sum_.channels + channel_;
    for (int time = times.first, end = 0; time < times.end; results += end - time, time = end) {
      end = lesser(time - time % kBlock + kBlock, times.end);
      for (int i = 0; i < sum_.kind.levels; ++i) {
        if (!sum_.past[i].reaches(time, sequence))
          end = lesser(end, sequence.first + (1 << sum_.past[i].log_size));
      }
      Real transformed[kBlock] = {};
      Real noise = 0;
      for (int i = 0; i < sum_.kind.levels && sum_.past[i].reaches(time, sequence); ++i) {
        const causal::Past& past = sum_.past[i];
        const Real* const sums =
            static_cast<const Real*>(past.sums) + past.sum_index(own_line, time);
        int at = 0;
        for (; at + kWidth <= end - time; at += kWidth)
          store_run(transformed + at, load_run(transformed + at) + load_run(sums + at));
        for (; at < end - time; ++at) transformed[at] += sums[at];
        noise += static_cast<const Real*>(past.noise)[past.noise_index(own_line, time)];
      }
      if (!join(results, transformed, noise, end - time) && sum_.margin > 0 && sum_.repairs)
        repair({time, end}, sequence, results);
    }
  }

  // Returns whether there is no NaN.
  bool join(Real* results, const Real* transformed, Real noise, int count) const {
    const Real plainly_right = noise * std::max<Real>(sum_.margin, 1);
    bool settled = true;
    for (int first = 0; first < count; first += kWidth) {
      const Run totals = load_run(results + first) + load_run(transformed + first);
      if (first + kWidth <= count &&
          all_lanes((magnitudes(totals) + totals * 0) >= plainly_right)) {
        store_run(results + first, totals);
        continue;
      }
      for (int i = first; i < lesser(first + kWidth, count); ++i) {
        results[i] = sum_.join(results[i], transformed[i], noise);
        settled &= !is_nan(results[i]);
      }
    }
    return settled;
  }

  // The first few are summed alone, and any others as a block. So the way, and with it the bits,
  // depend only on earlier results.
  void repair(Interval times, Interval sequence, Real* results) {
    take_taps(sum_.reach());
    const int alone = finite_ ? 4 : 0;
    Real direct[2 * kBlock];
    for (int i = 0, found = 0; i < times.end - times.first; ++i) {
      if (!is_nan(results[i])) continue;
      if (found == alone) sum_directly(times, sequence, sum_.reach(), direct);
      results[i] = found++ < alone ? sum_alone(times.first + i, sequence) : direct[i];
    }
  }

  Real sum_alone(int time, Interval sequence) {
    const int lags = round_up(lesser(sum_.reach(), time + 1 - sequence.first), kWidth);
    Real* const window = window_.with_room(lags + kLanes);
    read_source({time + 1 - lags, time + 1},
                {greater(sequence.first, time + 1 - sum_.reach()), sequence.end}, window);
    Run totals{};
    for (int first = 0; first < lags; first += causal::kTermsAtOnce) {
      Run sums{};
      for (int lag = first; lag < lesser(first + causal::kTermsAtOnce, lags); lag += kWidth)
        sums += reversed(load_run(window + lags - kWidth - lag)) * load_run(taps_.data() + lag);
      totals += sums;
    }
    Real total = 0;
    for (int lane = 0; lane < kWidth; ++lane) total += totals[lane];
    return total + bias() + (sum_.skip != nullptr ? skip() * window[lags - 1] : 0);
  }

  void read_source(Interval times, Interval kept, Real* window) {
    read_padded(line(sum_.source.values, sum_.kind.source),
                line(sum_.source.gate, sum_.kind.source), times, kept, window, gates_);
  }

  [[nodiscard]] Real of_channel(const void* values, Scalar element) const {
    Real value[kLanes] = {};
    if (values != nullptr)
      StridedLine({const_cast<void*>(values), 0, 1}, 0, channel_, element, 1).read({0, 1}, value);
    return value[0];
  }
  [[nodiscard]] Real bias() const { return of_channel(sum_.bias, sum_.kind.source); }
  [[nodiscard]] Real skip() const {
    return of_channel(sum_.skip, sizeof(Real) == 8 ? Scalar::kFp64 : Scalar::kFp32);
  }

  const causal::Sum& sum_;
  int item_ = 0;
  int channel_ = 0;
  int64_t filter_ = -1;  // Its offset.
  int taken_ = 0;        // Of its taps.
  bool finite_ = true;
  Buffer<Real> taps_;
  Buffer<Real> window_;
  Buffer<Real> gates_;
  Buffer<Real> results_;
};

template <class Real>
void sum_causal_heads(const causal::Sum& sum, int64_t first, int64_t end) {
  CausalHead<Real> head(sum);
  const int segments = divide_up(sum.results, head.kSegment);
  for (int64_t task = first; task < end; ++task) {
    const auto start = static_cast<int>(task % segments * head.kSegment);
    const auto line = static_cast<int>(task / segments);
    head.run(line % sum.items, line / sum.items,
             {start, lesser(start + head.kSegment, sum.results)});
  }
}

inline void run_causal_head(const causal::Sum& sum, const Threads& threads) {
  const auto work =
      sum.kind.source == Scalar::kFp64 ? sum_causal_heads<double> : sum_causal_heads<float>;
  threads.share(
      int64_t{sum.items} * sum.channels * divide_up(sum.results, CausalHead<float>::kSegment),
      [&](int /*worker*/, int64_t first, int64_t end) { work(sum, first, end); });
}

}  // namespace halfwave::cpu::HALFWAVE_SET
