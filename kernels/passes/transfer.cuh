// Moves a tile between shared memory and a tensor of complex points, or of real rows that it folds.
#pragma once

#include "kernels/device/reduce.cuh"
#include "kernels/passes/view.cuh"

namespace halfwave::passes {

template <PassShape S, bool Stored>
class Transfer {
 public:
  HW_INLINE Transfer(const PassArguments& arguments, const Tile& tile)
      : arguments_(arguments), tile_(tile), views_(arguments, tile) {}

  HW_INLINE void load() const {
    if constexpr (kCopies) {
      HW_UNROLL_4
      for (int round = 0; round < kRounds; ++round) {
        if (!has_run(round)) break;
        const Place place = place_in(round);
        const Spot spot = views_.spot(views_[place.at[0]], place.at);
        ptx::start_copy_of<Held::kBytes>(
            spot.exists, in_tile<S.operand>(place.shared),
            spot.exists ? spot.address : arguments_.source.values.data);
      }
      ptx::finish_copies();
    } else {
      // A batch of loads is in flight before the first is used.
      constexpr int kBatch = divide_up(kRounds, divide_up(kRounds, 8));
      HW_ROLLED
      for (int first = 0; first < kRounds; first += kBatch) {
        Fetched fetched[kBatch];
        HW_UNROLL
        for (int i = 0; i < kBatch; ++i) fetched[i] = fetch(first + i);
        HW_UNROLL
        for (int i = 0; i < kBatch; ++i) {
          if (has_run(first + i)) convert(fetched[i]);
        }
      }
    }
  }

  HW_INLINE void store() const {
    if constexpr (kFolded) {
      store_samples();
    } else {
      for_each_held([&](const Place& place, const Held& held) {
        const auto view = views_[place.at[0]];
        const Spot spot = views_.spot(view, place.at);
        if constexpr (kCopies) {
          held.store_if(spot.exists, spot.address);
        } else {
          Point<Real> points[kVector];
          HW_UNROLL
          for (int i = 0; i < kVector; ++i) points[i] = view.multiplied(held.point(i));
          Points<kElement, kVector>::of(points).store_if(spot.exists, spot.address);
        }
      });
    }
  }

 private:
  using Real = RealOf<S.operand>;
  static constexpr SideShape kSide = Stored ? S.result : S.source;
  static constexpr Scalar kElement = kSide.element;
  static constexpr int kVector = kSide.vector;
  static constexpr bool kFolded = kSide.layout == Layout::kFolded;
  static constexpr bool kCopies =
      !kFolded && kElement == S.operand && !kSide.multiplied && !kSide.scaled;
  static constexpr int kHalf = S.dimension[kColumns].size();
  // Of a folded row, the second may be all zeros.
  static constexpr int kHalves = kFolded && kSide.axes[2].end() > kHalf ? 2 : 1;
  static constexpr Walk kWalk = S.side_walk(Stored).in_runs(kVector);
  static constexpr unsigned kRuns = kWalk.count;
  static constexpr int kRounds = divide_up(kRuns, S.threads);

  using Held = Points<S.operand, kVector>;
  using Run = Values<kElement, kFolded ? kVector : 2 * kVector>;

  struct Fetched {
    Place place;
    Run halves[kHalves];
    bool negated[kHalves];
  };

  static HW_INLINE unsigned run_in(int round) { return round * S.threads + thread_in<S.threads>(); }
  static HW_INLINE bool has_run(int round) { return run_in(round) < kRuns; }
  static HW_INLINE Place place_in(int round) { return place_of<kWalk>(run_in(round)); }

  HW_INLINE Fetched fetch(int round) const {
    Fetched fetched{place_in(round)};
    HW_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      const Spot spot = views_.spot(views_[fetched.place.at[0]], fetched.place.at, half * kHalf);
      fetched.halves[half].load_if(spot.exists & has_run(round), spot.address);
      fetched.negated[half] = spot.negated;
    }
    return fetched;
  }

  HW_INLINE void convert(const Fetched& fetched) const {
    const auto view = views_[fetched.place.at[0]];
    const auto value = [&](int half, int i) {
      const Real own = view.multiplied(Real{fetched.halves[half].get(i)});
      return fetched.negated[half] ? -own : own;
    };
    Point<Real> points[kVector];
    HW_UNROLL
    for (int i = 0; i < kVector; ++i) {
      if constexpr (kFolded) {
        points[i] = {value(0, i), kHalves == 2 ? value(kHalves - 1, i) : 0};
      } else {
        points[i] = {value(0, 2 * i), value(0, 2 * i + 1)};
      }
    }
    Held::of(points).put(in_tile<S.operand>(fetched.place.shared));
  }

  template <class Visit>
  static HW_INLINE void for_each_held(Visit visit) {
    HW_UNROLL_4
    for (int round = 0; round < kRounds; ++round) {
      if (!has_run(round)) break;
      const Place place = place_in(round);
      visit(place, Held::at(in_tile<S.operand>(place.shared)));
    }
  }

  // A transform that stands in for a direct sum makes zeros of what lies under its noise.
  HW_INLINE void store_samples() const {
    constexpr double kNoise = 16 * (S.operand == Scalar::kFp64 ? 0x1p-53 : 0x1p-24);
    const Side& side = arguments_.result;
    Size& size = *side.sizes.at<Size>(tile_.plane);
    const auto floor = static_cast<Real>(S.selective ? kNoise * size.sum / side.gain : 0);
    const Real bias =
        side.bias.data == nullptr ? 0 : load_scalar<kElement>(side.bias.at(tile_.plane), 0);
    const auto view = views_[0];
    Real largest = 0;
    for_each_held([&](const Place& place, const Held& held) {
      HW_UNROLL
      for (int half = 0; half < kHalves; ++half) {
        const Spot spot = views_.spot(view, place.at, half * kHalf);
        Real samples[kVector];
        HW_UNROLL
        for (int i = 0; i < kVector; ++i) {
          Real own = held.get(2 * i + half);
          if constexpr (S.measures) largest = ptx::max_magnitude(largest, own);
          if constexpr (S.selective) own = absolute(own) < floor ? 0 : own;
          samples[i] = view.multiplied(spot.negated ? -own : own) + bias;
        }
        Run::of(samples).store_if(spot.exists, spot.address);
      }
    });
    if constexpr (S.measures) {
      const Word bits = ptx::warp_max(
          __builtin_bit_cast(Word, static_cast<float>(largest * static_cast<Real>(side.gain))));
      if (lane() == 0) ptx::atomic_max(&size.peak, bits);
    }
  }

  const PassArguments& arguments_;
  const Tile& tile_;
  TileViews<S, Stored> views_;
};

}  // namespace halfwave::passes
