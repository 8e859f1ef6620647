// Between the half spectrum of real rows, and the spectrum of their pairs of neighbours as complex
// points. Each frequency of the one mixes with its mirror image to give the same two of the other.
#pragma once

#include "kernels/passes/view.cuh"

namespace halfwave::passes {

template <PassShape S, bool Stored>
class HalfSpectrum {
 public:
  HW_INLINE HalfSpectrum(const PassArguments& arguments, const Tile& tile, const Word* tables)
      : views_(arguments, tile),
        doubled_((Stored ? arguments.result : arguments.source).doubled),
        twiddles_(reinterpret_cast<const Point<float>*>(tables + S.untangling)) {}

  HW_INLINE void store() const {
    for_each_pair<kHalf / 2, 1>([&](const Pair& pair) { untangle(pair, doubled_); });
    for_each_pair<1, 0>([&](const Pair& pair) { untangle(pair, 1); });
  }

  HW_INLINE void load() const {
    constexpr int kRounds = divide_up(kLines * (kHalf / 2), S.threads);
    constexpr int kBatch = divide_up(kRounds, divide_up(kRounds, 8));
    HW_ROLLED
    for (int first = 0; first < kRounds; first += kBatch) {
      Pair pairs[kBatch];
      Both fetched[kBatch];
      HW_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        pairs[i] = pair_in<kHalf / 2, 1>(first + i);
        fetched[i] = fetch(pairs[i]);
      }
      HW_UNROLL
      for (int i = 0; i < kBatch; ++i)
        tangle(pairs[i], fetched[i].own.point(), fetched[i].mirror.point().conjugate(), doubled_);
    }
    for_each_pair<1, 0>([&](const Pair& pair) { load_ends(pair); });
  }

 private:
  using Z = Point<float>;
  using Held = Points<S.operand>;
  using Stays = Points<(Stored ? S.result : S.source).element>;
  static constexpr int kHalf = S.dimension[kColumns].size();
  static constexpr int kLines =
      S.dimension[0].size() * S.dimension[1].size() * S.dimension[2].size();

  struct Pair {
    bool exists;
    int own[kDimensions];
    int mirror[kDimensions];
  };

  struct Both {
    Stays own;
    Stays mirror;
  };

  template <int Axis>
  static HW_INLINE void split(unsigned& index, Pair& pair) {
    constexpr int kSize = S.dimension[Axis].size();
    const int own = static_cast<int>(Axis == 0 ? index : index % kSize);
    index /= kSize;
    pair.own[Axis] = own;
    pair.mirror[Axis] = S.dimension[Axis].stages == 0 || own == 0 ? own : kSize - own;
  }

  // Each line has so many `Columns`, from `First` on.
  template <int Columns, int First>
  static HW_INLINE Pair pair_in(int round) {
    unsigned index = round * S.threads + thread_in<S.threads>();
    Pair pair{index < kLines * Columns};
    pair.own[kColumns] = static_cast<int>(First + index % Columns);
    pair.mirror[kColumns] = kHalf - pair.own[kColumns];
    index /= Columns;
    split<2>(index, pair);
    split<1>(index, pair);
    split<0>(index, pair);
    return pair;
  }

  template <int Columns, int First, class Visit>
  static HW_INLINE void for_each_pair(Visit visit) {
    HW_UNROLL_4
    for (int round = 0; round < divide_up(kLines * Columns, S.threads); ++round) {
      const Pair pair = pair_in<Columns, First>(round);
      if (pair.exists) visit(pair);
    }
  }

  template <int Axis = 0>
  static HW_INLINE int offset(const int (&at)[kDimensions]) {
    if constexpr (Axis == kColumns) {
      return place_of<S.frequency_walk(Axis)>(at[Axis] < kHalf ? at[Axis] : 0).shared;
    } else {
      return place_of<S.frequency_walk(Axis)>(at[Axis]).shared + offset<Axis + 1>(at);
    }
  }

  static HW_INLINE Word* in_shared(const int (&at)[kDimensions]) {
    return in_tile<S.operand>(offset(at));
  }

  // The middle column is its own mirror image, so each of its points has a pair of its own.
  static HW_INLINE bool has_two(const Pair& pair) {
    return pair.own[kColumns] != pair.mirror[kColumns];
  }

  HW_INLINE void untangle(const Pair& pair, float factor) const {
    const auto view = views_[pair.own[0]];
    const auto write = [&](const int (&at)[kDimensions], Z value, bool wanted) {
      const Spot spot = views_.spot(view, at);
      value = view.multiplied(value * factor);
      Stays::of(&value).store_if(spot.exists & wanted, spot.address);
    };
    const Z own = Held::at(in_shared(pair.own)).point() * 0.5F;
    const Z mirror = Held::at(in_shared(pair.mirror)).point().conjugate() * 0.5F;
    const Z even = own + mirror;
    const Z odd = (mirror - own).times_i() * twiddles_[pair.own[kColumns]];
    write(pair.own, even + odd, true);
    write(pair.mirror, (even - odd).conjugate(), has_two(pair));
  }

  HW_INLINE Both fetch(const Pair& pair) const {
    const auto view = views_[pair.own[0]];
    const Spot own = views_.spot(view, pair.own);
    const Spot mirror = views_.spot(view, pair.mirror);
    Both both;
    both.own.load_if(pair.exists & own.exists, own.address);
    both.mirror.load_if(pair.exists & mirror.exists, mirror.address);
    return both;
  }

  HW_INLINE void tangle(const Pair& pair, Z own, Z mirror, float factor) const {
    if (!pair.exists) return;
    const auto view = views_[pair.own[0]];
    own = view.multiplied(own) * factor;
    mirror = view.multiplied(mirror) * factor;
    const Z even = own + mirror;
    const Z odd = ((own - mirror) * twiddles_[pair.own[kColumns]].conjugate()).times_i();
    const Z both[2] = {even + odd, (even - odd).conjugate()};
    Held::of(both).put(in_shared(pair.own));
    if (pair.own[kColumns] > 0 && has_two(pair)) Held::of(both + 1).put(in_shared(pair.mirror));
  }

  // Of the first and the last column, only the part that real rows can have counts.
  HW_INLINE void load_ends(const Pair& pair) const {
    Pair crossed = pair;
    crossed.own[kColumns] = kHalf;
    crossed.mirror[kColumns] = 0;
    const Both straight = fetch(pair);
    const Both other = fetch(crossed);
    const bool is_real = pair.own[1] == pair.mirror[1] && pair.own[2] == pair.mirror[2];
    const auto mean = [&](const Stays& own, const Stays& mirror) {
      const Z z = own.point() * 0.5F + mirror.point().conjugate() * 0.5F;
      return Z{z.re, is_real ? 0 : z.im};
    };
    tangle(pair, mean(straight.own, other.mirror), mean(other.own, straight.mirror), 1);
  }

  TileViews<S, Stored> views_;
  float doubled_;
  const Z* twiddles_;
};

}  // namespace halfwave::passes
