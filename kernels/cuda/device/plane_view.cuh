// Where a tile's samples lie in a tensor, and the order in which a stream takes its tiles.
#pragma once

#include "kernels/cuda/device/tile.cuh"
#include "kernels/plan/plane_arguments.h"

namespace halfwave {

// One plane of one tile.
struct Step {
  int item = 0;
  int deep = 0;
  int down = 0;
  int across = 0;
  int plane = 0;
  bool exists = true;
};

// A stream's place: it takes every `stride`-th tile, plane by plane.
template <PlaneShape S>
struct Walk {
  int tile;
  int stride;
  int plane = 0;

  HW_INLINE Walk next() const {
    if (S.steps > 1 && plane + 1 < S.steps) return {tile, stride, plane + 1};
    return {tile + stride, stride};
  }

  HW_INLINE Step step(const PlaneArguments& arguments) const {
    Step step{.item = tile, .plane = S.steps > 1 ? plane : 0, .exists = tile < arguments.tiles};
    if constexpr (!S.source.across.whole()) step.across = arguments.tiles_across.split(step.item);
    if constexpr (!S.source.down.whole()) step.down = arguments.tiles_down.split(step.item);
    if constexpr (!S.source.deep.whole()) step.deep = arguments.tiles_deep.split(step.item);
    return step;
  }
};

// One axis of a tile. Indices count the tile's samples, and positions the tensor's.
template <AxisCut Cut>
struct AxisView {
  static constexpr int kPitch = Cut.window.pitch;
  static constexpr bool kRepeats = Cut.mode != PaddingMode::kZeros;

  HW_INLINE AxisView(int tile, int size) : origin(Cut.window.start(tile)), size(size) {}

  // Only an index among the last eight can be `past_end`.
  HW_INLINE bool holds(int index, bool past_end = true) const {
    if constexpr (Cut.whole()) return !past_end || index < size;
    return (!past_end || index < Cut.window.count) &&
           static_cast<unsigned>(origin + index * kPitch + Cut.before) <
               static_cast<unsigned>(size + Cut.before + Cut.after);
  }

  HW_INLINE int position(int index) const {
    const int unfolded = origin + index * kPitch;
    return kRepeats ? repeated_sample(Cut.mode, unfolded, size) : unfolded;
  }

  // Windows on the output overlap. This gives each sample to one of them.
  static HW_INLINE bool owns(int index) {
    return Cut.whole() ||
           static_cast<unsigned>(index + Cut.window.first / kPitch) < Cut.window.step / kPitch;
  }

  int origin;
  int size;
};

// One plane of a tile, in one channel.
template <PlaneSide Side>
struct PlaneView {
  static constexpr int kBytes = scalar_bytes(Side.data);

  HW_INLINE PlaneView(const PlaneBatch& tensor, const Step& step, int channel)
      : down(step.down, tensor.rows),
        across(step.across, tensor.columns),
        row_bytes(tensor.row_stride * kBytes),
        column_bytes(Side.channels_last ? tensor.column_stride * kBytes : kBytes),
        exists(step.exists) {
    long long plane = step.plane;
    if constexpr (!Side.deep.whole()) {
      const AxisView<Side.deep> deep(step.deep, tensor.planes);
      const int due = step.plane - Side.delay;
      exists = exists && due >= 0 && due % Side.every == 0 && deep.holds(due / Side.every);
      owned = deep.owns(due / Side.every);
      plane = deep.position(due / Side.every);
    }
    start_ = static_cast<char*>(tensor.data) +
             kBytes * (step.item * tensor.item_stride + channel * tensor.channel_stride +
                       plane * tensor.plane_stride);
  }

  // The sample at a lane's own indices, plus ones that are the same in all lanes. Unless padding
  // repeats, those only add an offset that costs at most one instruction.
  HW_INLINE char* address(int own_row, int own_column, int row = 0, int column = 0,
                          int own_channel = 0) const {
    if constexpr (decltype(down)::kRepeats || decltype(across)::kRepeats) {
      return at(down.position(own_row + row), across.position(own_column + column)) +
             own_channel * kBytes;
    } else {
      const unsigned row_step = down.kPitch * row_bytes;
      const unsigned column_step = across.kPitch * column_bytes;
      char* const corner = at(down.origin, across.origin);
      return ptx::opaque(corner +
                         (own_row * row_step + own_column * column_step + own_channel * kBytes)) +
             1ULL * row * row_step + 1ULL * column * column_step;
    }
  }

  AxisView<Side.down> down;
  AxisView<Side.across> across;
  int row_bytes;
  int column_bytes;
  bool exists;
  bool owned = true;

 private:
  HW_INLINE char* at(long long row, long long column) const {
    return start_ + row * row_bytes + column * column_bytes;
  }

  char* start_;
};

}  // namespace halfwave
