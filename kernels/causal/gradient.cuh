// Ends the taps' gradient of packed sequences. A block takes one filter.
#pragma once

#include "kernels/causal/shape.h"
#include "kernels/device/io.cuh"
#include "kernels/device/reduce.cuh"

namespace halfwave::causal {

template <LevelShape S>
class GradientCheck {
 public:
  HW_INLINE explicit GradientCheck(const Gradient& gradient) : gradient_(gradient) {}

  HW_INLINE void run() const {
    const int meeting = meeting_taps();
    const Real* const sums = static_cast<const Real*>(level_.past.sums) +
                             1LL * channel_ * level_.past.slots * level_.size();
    Real* const result = static_cast<Real*>(gradient_.result) + 1LL * channel_ * level_.end;
    const double floor = gradient_.margin * noise();
    const double scale = floor > 0 ? 1 / floor : 1;
    double energy = 0;
    HW_UNROLL_4
    for (int lag = ptx::thread_index(); lag < level_.end; lag += kThreads) {
      const Real sum = lag < meeting ? sums[lag] : 0;
      energy += sum * scale * (sum * scale);
      result[lag] = sum;
    }
    energy = over_block<kThreads>(energy, Plus());
    if (gradient_.margin == 0 || floor == 0 || (energy >= meeting && is_finite(energy))) return;
    if (meeting > kLongestRepaired && gradient_is_lost()) {
      for (int lag = ptx::thread_index(); lag < meeting; lag += kThreads) result[lag] = kNan<Real>;
      return;
    }
    HW_ROLLED
    for (int lag = ptx::thread_index() / 32; lag < meeting; lag += kThreads / 32) {
      const Real sum = sum_directly(lag);
      if (lane() == 0) result[lag] = sum;
    }
  }

 private:
  using Real = RealOf<S.element>;
  static constexpr int kThreads = S.kGradientThreads;

  HW_INLINE int meeting_taps() const {
    int longest = 0;
    for (int i = ptx::thread_index(); i < level_.sequences.count; i += kThreads)
      longest = greater(longest, level_.sequences.at(i).end - level_.sequences.at(i).first);
    return lesser(over_block<kThreads>(longest, [](int a, int b) { return greater(a, b); }),
                  level_.end);
  }

  HW_INLINE const auto* records(const Factor& factor, int item) const {
    return static_cast<const ChunkRecord<RealOf<S.transform>>*>(factor.records) +
           level_.index(factor, item, channel_, 0);
  }

  HW_INLINE double noise() const {
    double total = 0;
    for (int item = 0; item < level_.source.items; ++item) {
      total += level_.gradient_noise(records(level_.source, item), records(level_.filter, item),
                                     ptx::thread_index(), kThreads);
    }
    return over_block<kThreads>(total, Plus());
  }

  // An output's gradient that is not finite reaches every tap.
  HW_INLINE bool gradient_is_lost() const {
    int lost = 0;
    for (int item = 0; item < level_.source.items; ++item) {
      for (int slot = ptx::thread_index(); slot < level_.source.slots; slot += kThreads)
        lost |= !is_finite(records(level_.source, item)[slot].norm);
    }
    return over_block<kThreads>(lost, Plus()) > 0;
  }

  HW_INLINE Real sample(const Factor& factor, int item, int time) const {
    const auto of = [&](const Lines& lines) {
      return load_scalar<S.element>(lines.data,
                                    lines.offset(item, channel_) + time * factor.stride);
    };
    return of(factor.lines.values) *
           (factor.lines.gate.data == nullptr ? 1 : of(factor.lines.gate));
  }

  // The warp shares the terms. As in torch, the output's gradient multiplies the padding too.
  HW_INLINE Real sum_directly(int lag) const {
    double total = 0;
    for (int item = 0; item < level_.source.items; ++item) {
      for (int index = 0; index < level_.sequences.count; ++index) {
        const auto [first, end] = level_.sequences.at(index);
        HW_ROLLED
        for (int start = first; start < end; start += 32 * 16) {
          Real some = 0;
          HW_UNROLL_4
          for (int time = start + lane(); time < lesser(start + 32 * 16, end); time += 32) {
            some += sample(level_.source, item, time) *
                    (time - lag >= first ? sample(level_.filter, item, time - lag) : 0);
          }
          total += some;
          if (ptx::ballot(is_nan(total)) != 0) return kNan<Real>;
        }
      }
    }
    return static_cast<Real>(over_lanes(total, Plus()));
  }

  const Gradient& gradient_;
  const Level& level_ = gradient_.level;
  const int channel_ = ptx::block_index();
};

}  // namespace halfwave::causal
