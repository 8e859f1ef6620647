// A level of a causal sum, and the taps' gradient of packed sequences: see core/causal/level.h.
// A worker takes a line at a time, and a vector holds neighbouring slots of one frequency.
#pragma once

#include "kernels/cpu/simd/causal_spectra.h"

namespace halfwave::cpu::HALFWAVE_SET {

// Sums of complex products, in four chains that need not wait for each other.
template <class Real>
struct SlotSums {
  using Run = RunOf<Real>;

  Run re_re{}, re_im{}, im_re{}, im_im{};

  HW_INLINE void add(Run re, Run im, Real other_re, Real other_im) {
    re_re += re * other_re;
    re_im += re * other_im;
    im_re += im * other_re;
    im_im += im * other_im;
  }
};

template <class Real, class Sample>
class CausalLevel {
 public:
  // The lines are numbered with the items running fastest, since those may share their filter.
  static void run(const causal::Level& level, int64_t first, int64_t end) {
    CausalLevel worker(level);
    const int items = level.source.items;
    for (auto line = static_cast<int>(first); line < end; ++line) {
      if (line == first || line % items == 0 || level.filter.items > 1)
        worker.transforms_.forward(true, line % items, line / items, worker.filter_);
      worker.make(line % items, line / items);
    }
  }

 private:
  using Run = RunOf<Real>;
  static constexpr int kWidth = sizeof(Run) / sizeof(Real);
  static constexpr int kGroups = 3;  // Vectors of slots whose sums fill the registers.

  explicit CausalLevel(const causal::Level& level) : level_(level) {
    Real* const depths = depths_.with_room(past_.slots + kWidth);
    for (int i = 0; i < past_.slots; ++i) depths[i] = level.depth(past_.first_slot + i);
    for (int i = 0; i < past_.slots; i += kWidth)
      deepest_.push_back(static_cast<int>(*std::max_element(depths + i, depths + i + kWidth)));
  }

  void make(int item, int channel) {
    transforms_.forward(false, item, channel, source_);
    for (int frequency = 0; frequency < level_.size(); ++frequency)
      level_.sequences.offsets == nullptr ? convolve<false>(frequency) : convolve<true>(frequency);
    const int64_t line = int64_t{item} * level_.channels + channel;
    for (int first = 0; first < past_.slots; first += kWidth) {
      const int count = lesser(past_.slots - first, kWidth);
      std::array<causal::Doubt<Real>, kWidth> doubts;
      Run noise{}, integers{};
      for (int lane = 0; lane < count; ++lane) {
        doubts[lane] = level_.doubt(source_.records.data(), filter_.records.data(),
                                    past_.first_slot + first + lane);
        noise[lane] = doubts[lane].noise;
        integers[lane] = doubts[lane].integers;
      }
      transforms_.inverse(source_, skipped_ + first, noise, integers);
      for (int lane = 0; lane < count; ++lane) {
        const int64_t place = line * past_.slots + first + lane;
        Sample* const sums = static_cast<Sample*>(past_.sums) + place * level_.size();
        const int start = (past_.first_slot + first + lane) * level_.size();
        std::copy_n(transforms_.sums(lane), level_.size(), sums);
        std::fill_n(sums, std::clamp(doubts[lane].lost_until - start, 0, level_.size()),
                    causal::kNan<Sample>);
        static_cast<Sample*>(past_.noise)[place] = static_cast<Sample>(noise[lane]);
      }
    }
  }

  // In place, and so from the last slot to the first. Lags that are a vector apart meet the same
  // spectra in neighbouring groups, which share each load.
  template <bool Packed>
  void convolve(int frequency) const {
    const Real* const filter_re = filter_.re(frequency) - 1;
    const Real* const filter_im = filter_.im(frequency) - 1;
    for (auto top = static_cast<int>(deepest_.size()) - 1; top >= 0; top -= kGroups) {
      Real* const re = source_.re(frequency) + skipped_ + top * kWidth;
      Real* const im = source_.im(frequency) + skipped_ + top * kWidth;
      int deepest[kGroups];
      int furthest = 0;
      HW_UNROLL
      for (int i = 0; i < kGroups; ++i) {
        deepest[i] = i <= top ? deepest_[top - i] : 0;
        if (deepest[i] > 0) furthest = greater(furthest, i * kWidth + deepest[i]);
      }
      SlotSums<Real> sums[kGroups];
      for (int back = 1; back <= furthest; ++back) {
        const Run own_re = load_run(re - back);
        const Run own_im = load_run(im - back);
        HW_UNROLL
        for (int i = 0; i < kGroups; ++i) {
          const int lag = back - i * kWidth;
          if (static_cast<unsigned>(lag - 1) >= static_cast<unsigned>(deepest[i])) continue;
          const auto own = [&](Run run) {
            return Packed ? (load_run(depths_.data() + (top - i) * kWidth) >= Real(lag) ? run : 0)
                          : run;
          };
          sums[i].add(own(own_re), own(own_im), filter_re[lag], filter_im[lag]);
        }
      }
      HW_UNROLL
      for (int i = 0; i < kGroups; ++i) {
        if (i > top) continue;
        store_run(re - i * kWidth, sums[i].re_re - sums[i].im_im);
        store_run(im - i * kWidth, sums[i].re_im + sums[i].im_re);
      }
    }
  }

  const causal::Level& level_;
  const causal::Past& past_ = level_.past;
  int skipped_ = past_.first_slot - level_.source.first_slot;  // Slots before the first result.
  ChunkTransforms<Real, Sample> transforms_{level_};
  SlotSpectra<Real> source_{level_.size(), skipped_ + past_.slots};
  SlotSpectra<Real> filter_{level_.size(), level_.filter.slots};
  Buffer<Real> depths_;
  std::vector<int> deepest_;  // In each vector of slots.
};

template <class Real, class Sample>
class CausalGradient {
 public:
  static void run(const causal::Gradient& gradient, int64_t first, int64_t end) {
    CausalGradient worker(gradient);
    for (auto channel = static_cast<int>(first); channel < end; ++channel) worker.make(channel);
  }

 private:
  using Run = RunOf<Real>;
  static constexpr int kWidth = sizeof(Run) / sizeof(Real);

  explicit CausalGradient(const causal::Gradient& gradient) : gradient_(gradient) {
    for (int i = 0; i < level_.sequences.count; ++i) {
      const auto [first, end] = level_.sequences.at(i);
      meeting_ = std::clamp(end - first, meeting_, level_.end);
    }
    for (int lane = 0; lane < kWidth; ++lane) lags_[lane] = kWidth - 1 - lane;
  }

  void make(int channel) {
    double noise = 0;
    bool lost = false;  // An output's gradient that is not finite reaches every tap.
    for (int item = 0; item < level_.source.items; ++item) {
      transforms_.forward(false, item, channel, source_);
      transforms_.forward(true, item, channel, filter_);
      noise += level_.gradient_noise(source_.records.data(), filter_.records.data());
      for (const auto& record : source_.records) lost |= !is_finite(record.norm);
      for (int frequency = 0; frequency < level_.size(); ++frequency)
        correlate(frequency, item > 0);
    }
    Sample* const result = static_cast<Sample*>(gradient_.result) + int64_t{channel} * level_.end;
    for (int slot = 0, lag = 0; lag < meeting_; ++slot, lag += level_.size()) {
      if (slot % kWidth == 0) transforms_.inverse(sums_, slot, Run{}, Run{});
      std::copy_n(transforms_.sums(kWidth - 1 - slot % kWidth),
                  lesser(meeting_ - lag, level_.size()), result + lag);
    }
    std::fill(result + meeting_, result + level_.end, 0);

    const double floor = gradient_.margin * noise;
    double energy = 0;
    for (int lag = 0; lag < meeting_; ++lag) energy += result[lag] / floor * (result[lag] / floor);
    if (gradient_.margin == 0 || floor == 0 || (energy >= meeting_ && is_finite(energy))) return;
    if (lost && meeting_ > causal::kLongestRepaired) {
      std::fill_n(result, meeting_, causal::kNan<Sample>);
    } else {
      sum_directly(channel, result);
    }
  }

  // A vector has its lags from the last to the first, as the input's slots lie.
  void correlate(int frequency, bool adds) const {
    for (int first = 0; first * level_.size() < meeting_; first += kWidth) {
      SlotSums<Real> sums;
      for (int index = 0; index < level_.sequences.count; ++index) {
        const Interval own = level_.pieces_of(index);
        Run lags = lags_;
        for (int piece = own.first + first; piece < own.end; ++piece, lags -= 1) {
          const int earliest = piece - first - (kWidth - 1);
          sums.add(lags > 0 ? 0 : load_run(filter_.re(frequency) + earliest),
                   lags > 0 ? 0 : load_run(filter_.im(frequency) + earliest),
                   source_.re(frequency)[piece], source_.im(frequency)[piece]);
        }
      }
      Real* const re = sums_.re(frequency) + first;
      Real* const im = sums_.im(frequency) + first;
      store_run(re, sums.re_re + sums.im_im + (adds ? load_run(re) : Run{}));
      store_run(im, sums.re_im - sums.im_re + (adds ? load_run(im) : Run{}));
    }
  }

  // As in torch, the output's gradient multiplies the padding too.
  void sum_directly(int channel, Sample* result) {
    constexpr int kStep = sizeof(Vector) / sizeof(Sample);
    std::vector<double> totals(meeting_);
    for (int item = 0; item < level_.source.items; ++item) {
      for (int index = 0; index < level_.sequences.count; ++index) {
        const Interval own = level_.sequences.at(index);
        const auto read = [&](const causal::Factor& factor, Interval times, Buffer<Sample>& to) {
          read_padded(
              StridedLine(factor.lines.values, item, channel, factor.element, factor.stride),
              StridedLine(factor.lines.gate, item, channel, factor.element, factor.stride), times,
              own, to.with_room(times.end - times.first + kLanes), gates_);
          return to.data();
        };
        constexpr int kTerms = 16 * kStep;
        for (int start = own.first; start < own.end; start += kTerms) {
          const int count = lesser(own.end - start, kTerms);
          const Sample* const dy = read(level_.source, {start, start + count}, gradients_);
          const Sample* const x =
              read(level_.filter, {start - meeting_, start + count}, inputs_) + meeting_;
          for (int lag = 0; lag < meeting_; ++lag) {
            RunOf<Sample> sums{};
            int i = 0;
            for (; i + kStep <= count; i += kStep) sums += load_run(dy + i) * load_run(x + i - lag);
            for (; i < count; ++i) sums[0] += dy[i] * x[i - lag];
            for (int lane = 0; lane < kStep; ++lane) totals[lag] += sums[lane];
          }
        }
      }
    }
    std::copy(totals.begin(), totals.end(), result);
  }

  const causal::Gradient& gradient_;
  const causal::Level& level_ = gradient_.level;
  int meeting_ = 0;  // The taps that meet a sample.
  Run lags_{};
  ChunkTransforms<Real, Sample> transforms_{level_};
  SlotSpectra<Real> source_{level_.size(), level_.source.slots};
  SlotSpectra<Real> filter_{level_.size(), level_.filter.slots};
  SlotSpectra<Real> sums_{level_.size(), level_.past.slots};
  Buffer<Sample> gradients_;
  Buffer<Sample> inputs_;
  Buffer<Sample> gates_;
};

template <template <class, class> class Worker, class Job>
void share_causal_lines(const Job& job, const causal::Level& level, const Threads& threads) {
  const auto work = level.sums == Scalar::kFp64        ? Worker<double, double>::run
                    : level.transform == Scalar::kFp64 ? Worker<double, float>::run
                                                       : Worker<float, float>::run;
  threads.share(int64_t{level.result_items()} * level.channels,
                [&](int /*worker*/, int64_t first, int64_t end) { work(job, first, end); });
}

inline void run_causal_level(const causal::Level& level, const Threads& threads) {
  share_causal_lines<CausalLevel>(level, level, threads);
}

inline void run_causal_gradient(const causal::Gradient& gradient, const Threads& threads) {
  share_causal_lines<CausalGradient>(gradient, gradient.level, threads);
}

}  // namespace halfwave::cpu::HALFWAVE_SET
