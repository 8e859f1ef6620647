// A level's first and last step: from lines to the spectra of their chunks, and back. Blocks stay
// for the whole launch, so that they make their twiddles once.
#pragma once

#include "kernels/causal/fft.cuh"
#include "kernels/device/io.cuh"

namespace halfwave::causal {

template <LevelShape S>
class Transforms {
 public:
  HW_INLINE explicit Transforms(const LevelArguments& arguments) : arguments_(arguments) {}

  HW_INLINE void forward() const {
    const Factor& factor = S.of_filter ? level_.filter : level_.source;
    HW_ROLLED
    for (int index = first_unit(); index < arguments_.units; index += step()) {
      Points z;
      const Unit unit = arguments_.unit(index);
      const int slot = factor.first_slot + unit.slot;
      const Piece piece = level_.chunk(S.of_filter, slot);
      read(factor, unit, piece, z);
      prefetch(factor, index + step());
      const ChunkRecord<Real> record = prepare(piece, z);
      fft_.forward(z);
      if constexpr (S.rounds) narrow(z);
      const long long place = level_.index(factor, unit.item, unit.channel, slot);
      if (Fft::member() == 0) static_cast<ChunkRecord<Real>*>(factor.records)[place] = record;
      auto* const spectrum =
          static_cast<Point<Real>*>(factor.spectra) + place * kSize + Fft::member();
      HW_UNROLL
      for (int i = 0; i < kRadix; ++i) spectrum[i * Fft::kTeam] = z[i];
    }
  }

  HW_INLINE void inverse() const {
    const Past& past = level_.past;
    HW_ROLLED
    for (int index = first_unit(); index < arguments_.units; index += step()) {
      const Unit unit = arguments_.unit(index);
      const long long place =
          (1LL * unit.item * level_.channels + unit.channel) * past.slots + unit.slot;
      Points z;
      const auto* const spectrum =
          static_cast<const Point<Real>*>(level_.products) + place * kSize + Fft::member();
      HW_UNROLL
      for (int i = 0; i < kRadix; ++i) z[i] = spectrum[i * Fft::kTeam];
      const int slot = past.first_slot + unit.slot;
      const Doubt<Real> doubt = S.gradient ? Doubt<Real>{} : doubt_of(unit, slot);
      if constexpr (S.rounds) narrow(z);
      fft_.inverse(z);
      if (!S.gradient && Fft::member() == 0)
        store_scalar<S.element>(past.noise, place, doubt.noise);
      HW_UNROLL
      for (int i = 0; i < kRadix; ++i) {
        store_scalar<S.element>(
            past.sums, place * kSize + position(i),
            doubt.settle(Level::kHeadroom * z[i].re, slot * kSize + position(i)));
      }
    }
  }

 private:
  using Fft = ChunkFft<S>;
  using Real = typename Fft::Real;
  using Points = typename Fft::Points;
  using Unit = LevelArguments::Unit;
  static constexpr int kRadix = Fft::kRadix;
  static constexpr int kSize = S.size();
  static constexpr Word kFraction = 1;
  static constexpr Word kZero = 2;
  static constexpr bool kOfTaps = S.of_filter && !S.gradient;

  static HW_INLINE int first_unit() { return ptx::block_index() * S.teams() + Fft::team(); }
  HW_INLINE int step() const { return arguments_.grid * S.teams(); }
  static HW_INLINE int position(int i) { return Fft::member() + i * Fft::kTeam; }
  static HW_INLINE bool lies_in(Interval times, int time) {
    return static_cast<unsigned>(time - times.first) <
           static_cast<unsigned>(times.end - times.first);
  }

  // A filter's chunk has the one before it too. That wraps round, and so changes its sign.
  HW_INLINE void read(const Factor& factor, Unit unit, Piece piece, Points& z) const {
    using Sample = RealOf<S.element>;
    const auto sample = [&](int distance) {
      const int first = piece.start + Fft::member();
      const auto of = [&](const Lines& lines) {
        const char* const start =
            static_cast<const char*>(lines.data) +
            scalar_bytes(S.element) * (lines.offset(unit.item, unit.channel) + first * S.stride);
        return DeviceIo::load_if<S.element>(lies_in(piece.sequence, first + distance), start,
                                            distance * S.stride);
      };
      const Sample value = of(factor.lines.values);
      return S.gate ? value * of(factor.lines.gate) : value;
    };
    HW_UNROLL
    for (int i = 0; i < kRadix; ++i)
      z[i] = {sample(i * Fft::kTeam), S.of_filter ? -sample(i * Fft::kTeam - kSize) : 0};
  }

  // Sends for the chunk that the team takes next. The gradient's pieces would take long to find.
  HW_INLINE void prefetch(const Factor& factor, int index) const {
    if constexpr (S.gradient || S.of_filter) return;
    const Unit unit = arguments_.unit(index);
    const int time = (factor.first_slot + unit.slot) * kSize + Fft::member() * kRadix;
    const auto send_for = [&](const Lines& lines) {
      ptx::prefetch_to_l2_if(
          index < arguments_.units && time < level_.sequences.length,
          static_cast<const char*>(lines.data) +
              scalar_bytes(S.element) * (lines.offset(unit.item, unit.channel) + time * S.stride));
    };
    send_for(factor.lines.values);
    if constexpr (S.gate) send_for(factor.lines.gate);
  }

  // Leaves in `z` what is to be transformed.
  HW_INLINE ChunkRecord<Real> prepare(Piece piece, Points& z) const {
    const Word found = kOfTaps ? kinds_of_taps(piece, z) : kFraction;
    const bool integers = (found & kFraction) == 0;
    const bool direct = level_.repairs && (integers || (level_.may_mask && (found & kZero) != 0));
    HW_UNROLL
    for (Point<Real>& point : z) {
      if (kOfTaps && piece.start == kSize) point.im = 0;  // The taps before the level's.
      if (!S.of_filter) point.re *= static_cast<Real>(level_.source_scale());
    }
    Real peak = peak_of<S.of_filter>(z);
    int lost = -1;
    if (!S.of_filter && !S.gradient && !is_finite(peak)) {
      HW_UNROLL
      for (int i = 0; i < kRadix; ++i) {
        if (is_finite(z[i].re)) continue;
        lost = piece.start + position(i);
        z[i].re = 0;
      }
      lost = Fft::over_team(lost + 1, [](int a, int b) { return greater(a, b); }) - 1;
      peak = peak_of<false>(z);
    }
    // In the peak's units, the squares cannot overflow.
    constexpr Real kLeast = sizeof(Real) == 8 ? 0x1p-1022 : 0x1p-126;
    const Real unit = peak < kLeast ? kLeast : peak;
    const Real scale = 1 / unit;
    Real energy = 0;
    HW_UNROLL
    for (const Point<Real>& point : z) {
      energy += point.re * scale * (point.re * scale);
      if (S.of_filter) energy += point.im * scale * (point.im * scale);
    }
    const Real norm = unit * ptx::square_root(Fft::over_team(energy, Plus()));
    return {direct && norm != 0 ? kInfinity<Real> : norm, lost, integers};
  }

  HW_INLINE Word kinds_of_taps(Piece piece, const Points& z) const {
    Word found = 0;
    HW_UNROLL
    for (int i = 0; i < 2 * kRadix; ++i) {
      const Real tap = i < kRadix ? z[i].re : z[i - kRadix].im;
      const int lag = piece.start + position(i % kRadix) - i / kRadix * kSize;
      if (lag >= kSize && lag < level_.end)
        found |= (is_fraction(tap) ? kFraction : 0) | (tap == 0 ? kZero : 0);
    }
    return Fft::over_team(found, [](Word a, Word b) { return a | b; });
  }

  // As integers, magnitudes keep their order, and a NaN is the largest.
  template <bool Complex>
  static HW_INLINE Real peak_of(const Points& z) {
    using Bits = typename BitsOf<Real>::Type;
    const auto larger = [](Bits a, Bits b) { return a < b ? b : a; };
    const auto bits = [](Real value) { return __builtin_bit_cast(Bits, value) & ~Bits{0} >> 1; };
    Bits peak = 0;
    HW_UNROLL
    for (const Point<Real>& point : z)
      peak = larger(larger(peak, bits(point.re)), Complex ? bits(point.im) : 0);
    return __builtin_bit_cast(Real, Fft::over_team(peak, larger));
  }

  HW_INLINE void narrow(Points& z) const {
    const double scale = level_.narrowing.scale_for(peak_of<true>(z));
    const double back = 1 / scale;
    const auto round = [&](Real value) {
      return static_cast<Real>(level_.narrowing.rounding(value * scale) * back);
    };
    HW_UNROLL
    for (Point<Real>& point : z) point = {round(point.re), round(point.im)};
  }

  // Each warp finds it for itself.
  HW_INLINE Doubt<Real> doubt_of(Unit unit, int slot) const {
    const auto records = [&](const Factor& factor) {
      return static_cast<const ChunkRecord<Real>*>(factor.records) +
             level_.index(factor, unit.item, unit.channel, factor.first_slot);
    };
    return over_lanes(
        level_.doubt(records(level_.source), records(level_.filter), slot, lane(), 32), Plus());
  }

  const LevelArguments& arguments_;
  const Level& level_ = arguments_.level;
  const Fft fft_{};
};

}  // namespace halfwave::causal
