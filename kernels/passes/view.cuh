// One plane of a tensor, as a pass sees it: where its samples lie, and what they are multiplied by.
#pragma once

#include "kernels/device/scaling.cuh"
#include "kernels/passes/arguments.h"
#include "kernels/passes/points.cuh"

namespace halfwave::passes {

// The tile that a block works on.
struct Tile {
  Plane plane;  // Its first.
  int chunk = 0;
  int origin[kDimensions] = {};
};

// Within four lines that are woven: see SideShape.
HW_INLINE unsigned woven_offset(unsigned line, unsigned point) {
  return 4 * (point / 4 * 4 + line) + point % 4;
}

struct Spot {
  char* address;
  bool exists;
  bool negated = false;  // What wraps around a folded row changes its sign.
};

// `Inside` has a bit for each axis on which every position that is asked for has a sample. The axes
// of Layout::kReal are those of its `runs`.
template <SideShape S, class Real, bool Stored, int Inside = 0>
class View {
 public:
  HW_INLINE View(const Side& side, const Planes& planes, Plane plane, bool exists = true,
                 const Runs* runs = nullptr)
      : side_(side), runs_(runs), exists_(exists) {
    if constexpr (S.scaled) {
      const int exponent = exists ? side.sizes.at<Size>(plane)->exponent * (Stored ? 1 : -1) : 0;
      // The factor may be out of range where the product is not.
      gain_ *= power_of_two_as<Real>(exponent >> 1);
      second_gain_ = power_of_two_as<Real>(exponent - (exponent >> 1));
    }
    if constexpr (S.is_real()) {
      const auto [item, tile] = planes.item_tile(plane);
      plane.outer = item;
      starts_[0] = start<0>(tile[0]);
      starts_[1] = start<1>(tile[1]);
      starts_[2] = start<2>(tile[2]);
    }
    first_ = side.values.at(plane);
  }

  // By positions on the FFT's axes.
  HW_INLINE Spot spot(int depth, int row, int column) const {
    constexpr long long kBytes = S.column_bytes();
    Spot spot{first_, exists_};
    unsigned offset = along<2>(column, spot);
    if constexpr (S.woven == 0) {
      offset += along<0>(depth, spot) + along<1>(row, spot);
    } else if constexpr (S.woven == 1) {
      offset = along<0>(depth & ~3, spot) + woven_offset(depth & 3, offset + along<1>(row, spot));
    } else {
      offset = along<1>(row & ~3, spot) + woven_offset(row & 3, offset);
    }
    spot.address += kBytes * static_cast<int>(offset);
    return spot;
  }

  // Of a later plane, which has no scale of its own.
  HW_INLINE View shifted(int planes, bool exists) const {
    View view = *this;
    view.first_ += planes * static_cast<int>(side_.values.inner);
    view.exists_ = exists;
    return view;
  }

  HW_INLINE Real multiplied(Real value) const {
    if constexpr (S.multiplied || S.scaled) value *= gain_;
    if constexpr (S.scaled) value *= second_gain_;
    return value;
  }

  HW_INLINE Point<Real> multiplied(Point<Real> z) const {
    if constexpr (S.multiplied && !S.scaled)
      return {z.re * gain_, z.im * (side_.conjugates ? -gain_ : gain_)};
    return {multiplied(z.re), multiplied(z.im)};
  }

 private:
  template <int Axis>
  HW_INLINE SideAxis axis() const {
    constexpr SideAxis kAxis = S.axes[Axis];
    if constexpr (S.layout == Layout::kReal) return runs_->axes[Axis];
    return kAxis;
  }

  template <int Axis>
  HW_INLINE int start(int tile) const {
    constexpr AxisCut kCut = S.axes[Axis].cut;
    return kCut.whole() ? 0 : axis<Axis>().cut.window.start(tile);
  }

  // It is unsigned, since it may overflow where the sample does not exist.
  template <int Axis>
  HW_INLINE unsigned along(int position, Spot& spot) const {
    constexpr SideAxis kAxis = S.axes[Axis];
    const SideAxis own = axis<Axis>();
    int index = position - own.first;
    if constexpr (kAxis.wraps()) {
      const int turns = index < 0 ? 1 : index >= own.period ? -1 : 0;
      index += turns * own.period;
      if constexpr (S.layout == Layout::kFolded && Axis == 2) spot.negated = turns != 0;
    }
    unsigned between = 0;
    if constexpr (S.layout == Layout::kReal && kAxis.step > 1) {
      between = runs_->steps[Axis].split(index);
    } else {
      between = static_cast<unsigned>(index) % kAxis.step;
      index = static_cast<int>(static_cast<unsigned>(index) / kAxis.step);
    }
    const unsigned sample = index;
    if constexpr ((Inside >> Axis & 1) == 0)
      spot.exists &= (between == 0) & (sample < static_cast<unsigned>(own.count));
    if constexpr (!kAxis.cut.whole()) {
      const int length = side_.lengths[Axis];
      index = static_cast<int>(starts_[Axis] + sample * own.cut.window.pitch);
      spot.exists &= (index >= -own.cut.before) & (index < length + own.cut.after);
      if constexpr (kAxis.cut.mode != PaddingMode::kZeros)
        index = repeated_sample(kAxis.cut.mode, index, length);
    }
    constexpr bool kLone = kAxis.count == 1 && kAxis.cut.whole();
    return index * (kLone                                         ? 0U
                    : Axis == 2 && (S.vector > 1 || !S.is_real()) ? 1U
                                                                  : side_.strides[Axis]);
  }

  const Side& side_;
  const Runs* runs_;
  bool exists_;
  char* first_;
  int starts_[3] = {};
  Real gain_ = static_cast<Real>(side_.gain);
  Real second_gain_ = 1;
};

struct Position {
  int depth;
  int row;
  int column;
};

template <SideShape S>
HW_INLINE Position first_of_run(const Runs& runs, int run) {
  constexpr bool kHasRows = S.axes[1].period > 1;
  const int column = runs.columns.split(run) * S.vector;
  const int row = kHasRows ? runs.rows.split(run) : 0;
  return {run, row, column};
}

// The views of a tile's planes. Most tiles have one, which is then made only once.
template <PassShape S, bool Stored>
class TileViews {
 public:
  static constexpr SideShape kSide = Stored ? S.result : S.source;
  using PlaneView = View<kSide, RealOf<S.operand>, Stored, S.inside(kSide)>;

  HW_INLINE TileViews(const PassArguments& arguments, const Tile& tile)
      : arguments_(arguments), tile_(tile), first_(make(0)) {}

  HW_INLINE PlaneView operator[](int plane) const {
    if constexpr (S.dimension[0].size() == 1) {
      return first_;
    } else if constexpr (kSide.scaled) {
      return make(plane);
    } else {
      return first_.shifted(plane, plane < arguments_.inners - tile_.plane.inner);
    }
  }

  // By positions within the tile.
  HW_INLINE Spot spot(const PlaneView& view, const int (&at)[kDimensions], int columns = 0) const {
    const int* const origin = tile_.origin;
    return view.spot(origin[1] + at[1], origin[2] + at[2], origin[3] + at[3] + columns);
  }

 private:
  HW_INLINE PlaneView make(int index) const {
    Plane plane = tile_.plane;
    plane.inner += index;
    return {Stored ? arguments_.result : arguments_.source, arguments_.planes, plane,
            index == 0 || plane.inner < arguments_.inners};
  }

  const PassArguments& arguments_;
  const Tile& tile_;
  PlaneView first_;
};

}  // namespace halfwave::passes
