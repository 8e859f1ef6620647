// The work on a channel's taps, done once for all its items: their spectrum before the loop, and
// their gradient after it. Split operands make both about as accurate as fp32.
#pragma once

#include "kernels/cuda/device/plane_io.cuh"
#include "kernels/cuda/device/plane_transform.cuh"
#include "kernels/cuda/device/scaling.cuh"
#include "kernels/cuda/device/team.cuh"

namespace halfwave {

// Of a spectrum, in each lane.
template <PlaneShape S>
inline constexpr int kOwnNumbers = Spectrum<S.strips, S.period_down>::kCount;

// The taps' tables are not normalised, so a stage can multiply the peak by 128.
inline constexpr int kSplitPeakExponent = 7;

// The true spectrum is `values` times 2^exponent.
template <PlaneShape S>
struct ScaledSpectrum {
  Spectrum<S.strips, S.period_down> values;
  int exponent = 0;

  HW_INLINE void normalise(const TeamOf<S>& team, int top) {
    const Word own = team.offer(kTapsSlot, values.peak());
    team.sync();
    const int shift = scale_exponent(team.collect(kTapsSlot, own), top);
    values.scale(power_of_two(-shift));
    exponent += shift;
  }
};

// Scaled so that multiplying by it raises no norm.
template <PlaneShape S>
HW_INLINE ScaledSpectrum<S> analyse_taps(const TeamOf<S>& team, const PlaneView<S.data>& taps,
                                         const SideTables& tables) {
  using TapSamples = Samples<S.data, S.taps>;
  using Across = Strip<Scalar::kSplit, S.taps.columns>;
  struct {
    TapSamples bands[S.taps.rows / 8];
    float scale;
    HW_INLINE auto get(int band) const {
      return bands[band].template scaled<Scalar::kSplit>(scale);
    }
  } plane;
  HW_UNROLL
  for (int band = 0; band < S.taps.rows / 8; ++band) plane.bands[band].load(taps, band);
  Shelf<Across, S.strips, true> across;
  across.template fill<0>(tables.across, team.member() * S.strips);

  ScaledSpectrum<S> spectrum;
  const Word peak = ptx::warp_max(__builtin_bit_cast(Word, TapSamples::peak(plane.bands)));
  spectrum.exponent = scale_exponent(peak, kSplitPeakExponent);
  plane.scale = power_of_two(-spectrum.exponent);
  const HalfSpectrum<Scalar::kSplit, S.strips, S.taps.rows, 2> half(across, plane);
  const Table<Band<Scalar::kSplit, S.taps.rows>> down{tables.down};
  spectrum.values.for_each(
      [&](Sums& z, int i) { z = half.template finish<1, kOwnNumbers<S>>(down, i).at[0]; });
  spectrum.normalise(team, -1);
  return spectrum;
}

// The taps' spectrum for a warp's strips. If it is not held, the first team makes it for all.
template <PlaneShape S>
class Filter {
 public:
  HW_INLINE Filter(const TeamOf<S>& team, Word* memory)
      : values_(memory + team.member() * kOwnNumbers<S> * Sums::kWords) {}

  // The block must sync before `receive`.
  HW_INLINE void make(const TeamOf<S>& team, const PlaneView<S.data>& taps,
                      const SideTables& tables) {
    if (!S.held.filter && team.index() > 0) return;
    ScaledSpectrum<S> spectrum = analyse_taps<S>(team, taps, tables);
    spectrum.values.for_each([&](const Sums& z, int i) { values_.put(i, z); });
    exponent_ = spectrum.exponent;
    if (!S.held.filter && ptx::thread_index() == 0) shared_exponent() = exponent_;
  }

  HW_INLINE void receive() {
    if constexpr (!S.held.filter) exponent_ = static_cast<int>(shared_exponent());
  }

  HW_INLINE Sums get(int i) const { return values_.get(i); }
  HW_INLINE int exponent() const { return exponent_; }

 private:
  // The first team's reduction does not reach the slot's last word.
  static HW_INLINE Word& shared_exponent() {
    return ptx::shared_memory()[(kTapsSlot + 1) * TeamOf<S>::kSlotWords - 1];
  }

  Shelf<Sums, kOwnNumbers<S>, S.held.filter> values_;
  int exponent_ = 0;
};

// The sum over a channel's items of input times conj(gradient), in the units of its largest term.
template <PlaneShape S>
class TapsGradient {
 public:
  HW_INLINE TapsGradient() { sum_.exponent = kBelowAll; }

  // Gets ready for an item whose products are in units of 2^exponent, and returns their factor.
  HW_INLINE float admit(int exponent) {
    if (exponent > sum_.exponent) {
      sum_.values.scale(power_of_two(sum_.exponent - exponent));
      sum_.exponent = exponent;
    }
    return power_of_two(exponent - sum_.exponent);
  }

  HW_INLINE void add(int i, const Sums& input, const Sums& gradient, float factor) {
    Sums& sum = sum_.values.at[i];
    sum = multiply_add(times(input, factor), conjugate(gradient), sum);
  }

  // The whole block calls this, once it has no further use for `scratch`.
  HW_INLINE void finish(const TeamOf<S>& team, Word* scratch, const SideTables& tables,
                        const PlaneArguments& arguments, int slice, int channel) {
    if constexpr (S.teams > 1) gather(team, scratch);
    if (team.index() > 0) return;
    sum_.normalise(team, kSplitPeakExponent);

    Inverse inverse;
    sum_.values.for_each([&](const Sums& z, int i) { inverse.set(i, z); });
    typename Inverse::Half half(scratch);
    inverse.start(Table<Strip<Scalar::kSplit, S.period_down>>{tables.up}, team.member() * S.strips,
                  half);
    team.sync();
    if (arguments.slices == 1) {
      write<S.data>(half, tables, team, {arguments.grad_taps, slice, channel});
    } else {
      write<Scalar::kFp32>(half, tables, team, {arguments.grad_taps, slice, channel});
    }
  }

 private:
  using Inverse =
      Synthesis<Scalar::kSplit, S.strips, S.period_down, S.period_across, S.taps.rows, 2>;
  static constexpr int kBelowAll = -1000;

  // Adds the other teams' sums to the first team's, always in the same order.
  HW_INLINE void gather(const TeamOf<S>& team, Word* scratch) {
    Word* exponents = ptx::shared_memory() + kInputSlot * TeamOf<S>::kSlotWords;
    if (lane() == 0) exponents[team.warp()] = sum_.exponent - kBelowAll;
    ptx::sync_block();
    const Word largest = ptx::warp_max(exponents[lesser(lane(), S.threads() / 32 - 1)]);
    admit(static_cast<int>(largest) + kBelowAll);

    Shelf<Sums, kOwnNumbers<S>, false> shared(scratch +
                                              team.member() * kOwnNumbers<S> * Sums::kWords);
    for (int other = 1; other < S.teams; ++other) {
      if (team.index() == other)
        sum_.values.for_each([&](const Sums& z, int i) { shared.put(i, z); });
      ptx::sync_block();
      if (team.index() == 0) {
        sum_.values.for_each([&](Sums& z, int i) {
          const Sums addend = shared.get(i);
          HW_UNROLL
          for (int part = 0; part < 4; ++part) z.at[part] += addend.at[part];
        });
      }
      ptx::sync_block();
    }
  }

  template <Scalar Data>
  HW_INLINE void write(const typename Inverse::Half& half, const SideTables& tables,
                       const TeamOf<S>& team, const PlaneView<Data>& taps) const {
    const Rescale rescale(sum_.exponent);
    Inverse::template finish<Samples<Data, S.taps>>(
        half, Table<Band<Scalar::kSplit, S.period_across>>{tables.back}, team.member(),
        [&](float value) { return rescale(value, 0); },
        [&](int band, auto& samples) { samples.store(taps, band); });
  }

  ScaledSpectrum<S> sum_;
};

}  // namespace halfwave
