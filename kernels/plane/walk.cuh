// The order in which a worker takes its planes. A sequence is one tile of a volume, plane by plane,
// or all the worker's tiles of images.
#pragma once

#include "kernels/plane/view.cuh"

namespace halfwave {

// Tiles are numbered across, down, in depth, and then by item.
template <PlaneShape S>
struct TileIndex {
  HW_INLINE TileIndex(const PlaneArguments& arguments, int tile) : item(tile) {
    if constexpr (!S.source.across.whole()) across = arguments.tiles_across.split(item);
    if constexpr (!S.source.down.whole()) down = arguments.tiles_down.split(item);
    if constexpr (!S.source.deep.whole()) deep = arguments.tiles_deep.split(item);
  }

  int item;
  int deep = 0;
  int down = 0;
  int across = 0;
};

// One tensor's planes along a sequence.
template <PlaneShape S, PlaneSide Side>
class Track {
 public:
  HW_INLINE Track(const PlaneArguments& arguments, const PlaneBatch& tensor, int channel, int tile)
      : arguments_(arguments), tensor_(tensor), start_(tensor, channel), deep_{tensor.planes} {
    if constexpr (S.is_volume()) {
      const TileIndex<S> index(arguments, tile);
      enter(start_, index);
      deep_.origin = ptx::from_lane(0, Side.deep.window.start(index.deep));
      start_.pin();
    }
  }

  // `place` is a step of the volume's tile, or the image's tile. Beyond the end, nothing exists.
  HW_INLINE PlaneView<Side> at(int place) const {
    PlaneView<Side> view = start_;
    if constexpr (S.is_volume()) {
      const unsigned due = place - Side.delay;
      const int plane = static_cast<int>(due / Side.every);
      view.exists = due < 1U * Side.deep.window.count * Side.every && due % Side.every == 0 &&
                    deep_.holds(plane, false);
      view.owned = deep_.owns(plane);
      view.skip(static_cast<unsigned>(deep_.position(plane)), tensor_.plane_stride);
    } else {
      view.exists = place < arguments_.tiles;
      enter(view, {arguments_, place});
    }
    return view;
  }

 private:
  HW_INLINE void enter(PlaneView<Side>& view, const TileIndex<S>& index) const {
    view.skip(static_cast<unsigned>(index.item), tensor_.item_stride);
    view.move_to_tile(index.down, index.across);
  }

  const PlaneArguments& arguments_;
  const PlaneBatch& tensor_;
  PlaneView<Side> start_;
  AxisView<Side.deep> deep_;
};

template <PlaneShape S>
struct Sequence {
  // A channels-last view is of the group's first channel, and any other of the warp group's own.
  HW_INLINE Sequence(const PlaneArguments& arguments, int first_channel, int channel, int tile)
      : source(arguments, arguments.source, first_channel, tile),
        input(arguments, arguments.input, first_channel, tile),
        result(arguments, arguments.result, S.result.channels_last ? first_channel : channel, tile),
        place(S.is_volume() ? 0 : tile),
        stride(S.is_volume() ? 1 : arguments.slices * S.block.workers),
        end(S.is_volume() ? S.steps : arguments.tiles) {}

  HW_INLINE int ahead(int steps) const { return place + steps * stride; }

  Track<S, S.source> source;
  Track<S, S.input> input;
  Track<S, S.result> result;
  int place;
  int stride;
  int end;
};

}  // namespace halfwave
