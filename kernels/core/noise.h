// The rule that tells which results a transform's noise could spoil. Compiled for host and device.
//
// That noise is relative to a whole tile. So each engine reports its tiles' levels, and a block
// that does not stand well above them is flagged, to be summed directly.
// docs/internals/checking.md explains the rule.
#pragma once

#include "kernels/core/check.h"
#include "kernels/core/levels.h"

namespace halfwave {

// The sums that a filter's traits come from.
template <class Real>
struct TapCounts {
  enum Found : unsigned { kPositive = 1, kNegative = 2, kFraction = 4 };

  Real l1 = 0;
  Real squares = 0;
  unsigned nonzero = 0;
  unsigned found = 0;

  constexpr void add(Real tap) {
    const Real size = absolute(tap);
    *this = *this +
            TapCounts{size, size * size, tap != 0,
                      (tap > 0) * kPositive | (tap < 0) * kNegative | is_fraction(tap) * kFraction};
  }
  constexpr TapCounts operator+(const TapCounts& other) const {
    return {l1 + other.l1, squares + other.squares, nonzero + other.nonzero, found | other.found};
  }

  template <class Io>
  [[nodiscard]] constexpr FilterTraits<Real> traits(const Check& check) const {
    using Traits = FilterTraits<Real>;
    const unsigned taps = check.run_count * check.run_taps.value;
    const unsigned zeros = check.may_mask ? taps - nonzero : 0;
    const bool masks = 4ULL * zeros >= taps;
    const bool squares_underflow = squares < Real(sizeof(Real) == 8 ? 0x1p-1000 : 0x1p-110);
    return {l1, squares_underflow ? l1 : Io::root(squares),
            !is_finite(l1)                                 ? Traits::kNotFinite
            : masks || (found & kFraction) == 0            ? Traits::kMaskOrCount
            : found != (kPositive | kNegative | kFraction) ? Traits::kOneSign
                                                           : Traits::kMixedSigns,
            zeros};
  }
};

// Whether a quarter of the whole weight is zeros. Then each filter with any is a mask.
template <class Real>
constexpr bool is_masked_weight(const Check& check) {
  const int filters = check.sum.groups.value * check.sum.made;
  unsigned long long zeros = 0;
  for (int i = 0; i < filters; ++i)
    zeros += static_cast<const FilterTraits<Real>*>(check.traits)[i].zeros;
  return 4 * zeros >= 1ULL * filters * check.run_count * check.run_taps.value;
}

// `Vector` neighbours in a row of the result are loaded at once.
template <SumFormat F, int Vector, class Io>
class BlockCheck {
 public:
  using Real = RealOf<F.source>;
  using Traits = FilterTraits<Real>;

  // `is_masked` gives `is_masked_weight`. Few filters need to ask.
  template <class IsMasked>
  constexpr BlockCheck(const Check& check, PlaneIndex plane, IsMasked is_masked)
      : check_(check),
        sum_(check.sum),
        plane_(plane),
        filter_(static_cast<const Traits*>(check.traits)[plane.group * sum_.made + plane.channel]) {
    if (filter_.zeros > 0 && filter_.kind < Traits::kMaskOrCount && is_masked())
      filter_.kind = Traits::kMaskOrCount;
  }

  // What a block's root mean square must reach and, where all terms have one sign, each sample.
  struct Floors {
    Real block = 0;
    Real sample = 0;
    Real peak = 0;  // No result is larger, without its bias.
  };

  [[nodiscard]] constexpr const Traits& filter() const { return filter_; }

  // The highest of the tiles that make these results. They are NaN if any level is.
  [[nodiscard]] constexpr Floors floors(Interval planes, Interval rows, Interval columns) const {
    // The errors of samples that are folded together may all add up.
    const Real folded = Real{1} * widen_for_folds(sum_.depth, planes) *
                        widen_for_folds(sum_.down, rows) * widen_for_folds(sum_.across, columns);
    Floors highest;
    check_.depth.for_each_tile(planes, [&](int deep) {
      check_.down.for_each_tile(rows, [&](int down) {
        check_.across.for_each_tile(columns, [&](int across) {
          raise(highest, check_.levels.offset(plane_, {deep, down, across}));
        });
      });
    });
    return with_margins(highest, folded);
  }

  // The same for the whole plane, if it has no folds.
  [[nodiscard]] constexpr Floors plane_floors() const {
    Floors highest;
    const long long first = check_.levels.offset(plane_);
    for (int i = 0; i < check_.terms; ++i) raise(highest, first + i * check_.levels.strides[2]);
    return with_margins(highest, 1);
  }

  // Whether the noise could decide if a result becomes infinite. Wider types have no such result
  // whose square is finite.
  [[nodiscard]] constexpr bool may_overflow(Floors least) const {
    if constexpr (F.result != Scalar::kFp16) return false;
    const Real bias = absolute(PlaneSum<F, Io>(sum_, plane_).bias());
    return (F.power ? 2 * least.peak * least.peak : least.peak + bias) >= kNearOverflow;
  }

  template <Gating G>
  [[nodiscard]] constexpr Flag flag(Position corner) const {
    // Nearly always the first rows are enough, so most of the result is never read. They are
    // read first, so that their loads and the levels' are in flight together.
    Real glimpse = 0;
    if constexpr (G == Gating::kNone) {
      for_each_value<G, kGlimpsedRows>(
          sum_.result, corner, 0, [&](Real value, Real /*gate*/) { glimpse += value * value; });
    }
    const Interval rows{corner.row, lesser(corner.row + kSide, sum_.down.results)};
    const Interval columns{corner.column,
                           lesser(corner.column + sum_.blocks.width(), sum_.across.results)};
    const Floors least = floors({corner.depth, corner.depth + 1}, rows, columns);
    // Noise can gather in one row, so a block that the edge cuts short gets a whole one's.
    const int count = (rows.end - rows.first) * (columns.end - columns.first);
    const int samples = lesser(kSide * count, kSide * kSide);
    const bool plainly_reaches = glimpse >= samples * least.block * least.block &&
                                 glimpse > kLeastSquare && is_finite(glimpse);
    if (plainly_reaches && filter_.kind == Traits::kMixedSigns && !may_overflow(least))
      return Flag::kRight;

    if (filter_.kind == Traits::kNotFinite) return Flag::kFilterNotFinite;
    if (!is_finite(least.block)) return Flag::kSpoilt;
    // A transform of zeros is exact.
    if (least.block == 0 || filter_.l1 == 0) return Flag::kRight;
    if (filter_.kind == Traits::kMaskOrCount) return Flag::kSpoilt;
    Sizes sizes = sizes_of<G>(sum_.result, corner, least, count, samples);
    if constexpr (F.second_result) {
      const Sizes second =
          sizes_of<Gating::kApplied>(sum_.second_result, corner, least, count, samples);
      sizes = {sizes.block_reaches && second.block_reaches, sizes.all_reach && second.all_reach};
    }
    const bool right =
        sizes.block_reaches && (filter_.kind != Traits::kOneSign || sizes.all_reach ||
                                meets_both_signs(corner, rows, columns));
    return right ? Flag::kRight : Flag::kSpoilt;
  }

  // Looks at a few of the samples that these results' terms have. To miss a sign costs only time.
  [[nodiscard]] constexpr bool meets_both_signs(Position corner, Interval rows,
                                                Interval columns) const {
    constexpr int kLooks = 24;
    const PlaneSum<F, Io> operands(sum_, plane_);
    unsigned state = 1;
    const auto pick = [&](Interval among) {
      state = state * 1664525U + 1013904223U;
      const unsigned count = greater(among.end - among.first, 0);
      return among.first + static_cast<int>(1ULL * state * count >> 32);
    };
    const Interval tap_rows = sum_.down.taps_meeting(rows);
    const Interval tap_columns = sum_.across.taps_meeting(columns);
    bool positive = false;
    bool negative = false;
    HW_ROLLED
    for (int look = 0; look < kLooks && !(positive && negative); ++look) {
      Real value[1] = {};
      const Position at{corner.depth, pick(rows), pick(columns)};
      const Position tap{pick({0, sum_.depth.taps}), pick(tap_rows), pick(tap_columns)};
      operands.gather(pick({0, sum_.summed}), at, tap, value);
      positive |= value[0] > 0;
      negative |= value[0] < 0;
    }
    return positive && negative;
  }

 private:
  static constexpr Real kLeastSquare = 0x1p-100F;  // That a sum of squares can be trusted with.
  static constexpr Real kNearOverflow = 64000;
  static constexpr int kSide = Blocks::kSide;
  // Wider results stand further above their noise.
  static constexpr int kGlimpsedRows = scalar_bytes(F.result) == 2 ? 2 : 1;

  static constexpr void raise(Real& highest, Real value) {
    if (value > highest || is_nan(value)) highest = value;
  }

  // By the levels of one more tile.
  constexpr void raise(Floors& highest, long long offset) const {
    const Levels<Real> tile = *reinterpret_cast<const Levels<Real>*>(
        static_cast<const Real*>(check_.levels.data) + offset);
    const Real norm = hypotenuse(tile.product, tile.source * filter_.l2);
    const Real peak = tile.peak * filter_.l1;
    raise(highest.block, norm);
    raise(highest.sample, peak < norm ? peak : norm);
  }

  [[nodiscard]] constexpr Floors with_margins(Floors levels, Real factor) const {
    const Real bias = check_.margins.bias > 0 ? absolute(PlaneSum<F, Io>(sum_, plane_).bias()) : 0;
    return {factor * check_.margins.block * levels.block + check_.margins.bias * bias,
            factor * check_.margins.sample * levels.sample, factor * levels.sample};
  }

  // Up to 8% too long, and with no square to overflow.
  static constexpr Real hypotenuse(Real a, Real b) {
    return Real{0.42F} * (a + b) + Real{0.58F} * (a < b ? b : a);
  }

  // If padding folds onto these results, any tile may add to them. Returns how many samples do.
  static constexpr int widen_for_folds(const SumAxis& axis, Interval& results) {
    if (F.plain || !axis.folds) return 1;
    int most = 1;
    for (int position = results.first; position < results.end; ++position) {
      const Interval before = axis.folded_onto(position, false);
      const Interval after = axis.folded_onto(position, true);
      most = greater(
          most, 1 + greater(before.end - before.first, 0) + greater(after.end - after.first, 0));
    }
    if (most > 1) results = {-axis.before, axis.results + axis.after};
    return most;
  }

  // Gives `use` the values in some rows of the block, with their gate and without a power, and
  // the gate's magnitudes. Both are zeros beyond the edge.
  template <Gating G, int Rows, class Use>
  constexpr void for_each_value(const GatedTensor& result, Position corner, int first_row,
                                Use use) const {
    int lengths[Rows] = {};
    for (int row = 0; row < Rows; ++row)
      lengths[row] = sum_.row_length(sum_.blocks.row_start(corner, first_row + row));
    const auto load = [&](const SumTensor& tensor, Real(&values)[Rows][kSide]) {
      const long long along = Vector > 1 ? 1 : tensor.strides[2];
      const long long down = sum_.blocks.line ? kSide * along : tensor.strides[1];
      const char* const start =
          Io::opaque(static_cast<char*>(tensor.data) +
                     scalar_bytes(F.result) * (tensor.offset(plane_, corner) + first_row * down));
      for (int row = 0; row < Rows; ++row) {
        for (int i = 0; i < kSide; i += Vector) {
          Io::template load_if<F.result, Vector>(i < lengths[row], start, row * down + i * along,
                                                 values[row] + i);
        }
      }
    };
    Real values[Rows][kSide] = {};
    Real gates[Rows][kSide] = {};
    load(result.values, values);
    if constexpr (G != Gating::kNone) load(result.gate, gates);
    for (int row = 0; row < Rows; ++row) {
      for (int i = 0; i < kSide; ++i) {
        const Real value = F.power ? Io::root(values[row][i]) : values[row][i];
        const Real gate =
            G == Gating::kNone ? i / Vector * Vector < lengths[row] : absolute(gates[row][i]);
        use(G == Gating::kLater ? value * gate : value, gate);
      }
    }
  }

  struct Sizes {
    bool block_reaches;
    bool all_reach;
  };

  // The block has `count` samples, and must have the energy of so many `samples`.
  template <Gating G>
  [[nodiscard]] constexpr Sizes sizes_of(const GatedTensor& result, Position corner, Floors least,
                                         int count, int samples) const {
    constexpr int kRows = Vector == kSide && G == Gating::kNone ? 4 : 2;
    const bool whole = G != Gating::kNone || may_overflow(least);
    const bool of_each = filter_.kind == Traits::kOneSign;
    const Real scale = 1 / least.block;
    Real energy = 0;
    Real gates = 0;
    Real widest = 0;
    Real largest = 0;
    bool all_reach = true;
    HW_ROLLED
    for (int row = 0; row < kSide && (whole || energy < samples || (of_each && all_reach));
         row += kRows) {
      for_each_value<G, kRows>(result, corner, row, [&](Real value, Real gate) {
        const Real size = absolute(value);
        energy += size * scale * (size * scale);
        gates += gate * gate;
        widest = gate > widest ? gate : widest;
        largest = size > largest ? size : largest;
        all_reach &= size >= gate * least.sample;
      });
    }
    const bool in_range =
        F.result != Scalar::kFp16 || (F.power ? largest * largest : largest) < kNearOverflow;
    if (!in_range || !is_finite(energy)) return {false, false};
    if (G == Gating::kNone) return {energy >= samples, all_reach};
    // A gate may let through only a few samples, whose noise strays further from its mean.
    const Real needed = gates + kSide * widest * widest;
    return {widest == 0 || (needed > kLeastSquare && energy * count >= needed * samples),
            all_reach};
  }

  const Check& check_;
  const DirectSum& sum_;
  PlaneIndex plane_;
  Traits filter_;
};

// Checks one filter of the weight's gradient, and zeroes the taps that never meet the input. The
// `kSize` threads of a team call this, and `total` and `highest` join what they find.
template <SumFormat F, class Io, class Team>
constexpr Flag check_filter(const Check& check, PlaneIndex filter) {
  using Real = RealOf<F.source>;
  const DirectSum& sum = check.sum;
  const auto for_each_level = [&](auto visit) {
    const Real* const first =
        static_cast<const Real*>(check.levels.data) + check.levels.offset(filter);
    for (int term = Team::member(); term < check.terms; term += Team::kSize) {
      const auto levels =
          *reinterpret_cast<const TapsLevels<Real>*>(first + term * check.levels.strides[2]);
      visit(double{levels.product});
      visit(double{levels.gradient} * levels.input);
    }
  };
  // Doubles hold the squares of floats. Their own are taken in units of the highest level.
  double scale = 1;
  if constexpr (sizeof(Real) == 8) {
    double unit = 0;
    for_each_level([&](double level) { unit = level > unit ? level : unit; });
    unit = Team::highest(unit);
    scale = unit > 0 ? 1 / unit : 1;
  }

  constexpr int kInFlight = 4;
  const SumTensor& result = sum.result.values;
  const int taps = sum.depth.results * sum.down.results * sum.across.results;
  const bool all_meet = check.meeting_taps == taps;
  const auto energy_from = [&](unsigned first) {
    Real values[kInFlight] = {};
    long long offsets[kInFlight] = {};
    Position at[kInFlight];
    for (int i = 0; i < kInFlight; ++i) {
      const unsigned index = first + i * Team::kSize + Team::member();
      at[i].depth = index < static_cast<unsigned>(taps) ? static_cast<int>(index) : taps;
      at[i].column = check.filter_columns.split(at[i].depth);
      at[i].row = check.filter_rows.split(at[i].depth);
      offsets[i] = result.offset(filter, at[i]);
      values[i] = Io::template load_if<F.result>(at[i].depth < sum.depth.results,
                                                 static_cast<const char*>(result.data), offsets[i]);
    }
    double energy = 0;
    for (int i = 0; i < kInFlight; ++i) {
      if (all_meet || at[i].depth >= sum.depth.results ||
          (sum.depth.meets(at[i].depth) && sum.down.meets(at[i].row) &&
           sum.across.meets(at[i].column))) {
        energy += scale * values[i] * (scale * values[i]);
      } else {
        Io::template store<F.result>(result.data, offsets[i], Real{0});
      }
    }
    return energy;
  };

  double noise = 0;
  for_each_level([&](double level) { noise += level * scale * (level * scale); });
  // The noise of a few samples strays further from its mean.
  const double least = Team::total(noise) * check.margins.block * check.margins.block *
                       (check.meeting_taps > 0 ? greater(check.meeting_taps, Blocks::kSide) : 0);
  double energy = 0;
  HW_ROLLED
  for (unsigned first = 0; first < static_cast<unsigned>(taps) && !(all_meet && energy > least);
       first += kInFlight * Team::kSize) {
    energy += Team::total(energy_from(first));
  }
  return energy >= least && is_finite(energy) ? Flag::kRight : Flag::kSpoilt;
}

}  // namespace halfwave
