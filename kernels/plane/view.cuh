// Where a tile's samples lie in a tensor.
#pragma once

#include "kernels/device/fragment.cuh"
#include "kernels/plane/arguments.h"

namespace halfwave {

// One axis of a tile. Indices count the tile's samples, and positions the tensor's.
template <AxisCut Cut>
struct AxisView {
  static constexpr int kPitch = Cut.window.pitch;
  static constexpr bool kRepeats = Cut.mode != PaddingMode::kZeros;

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

  int size;
  int origin = 0;
};

// One plane of a tile, in one channel.
template <PlaneSide Side>
class PlaneView {
 public:
  static constexpr int kBytes = scalar_bytes(Side.data);

  // Of the first item, from its first row and column on.
  HW_INLINE PlaneView(const PlaneBatch& tensor, int channel)
      : down{tensor.rows},
        across{tensor.columns},
        row_bytes(tensor.row_stride * kBytes),
        column_bytes_(Side.channels_last ? tensor.column_stride * kBytes : kBytes),
        corner_(static_cast<char*>(tensor.data) + channel * tensor.channel_stride * kBytes) {}

  HW_INLINE void skip(long long count, long long stride) { corner_ += count * (stride * kBytes); }

  HW_INLINE void move_to_tile(int tile_down, int tile_across) {
    down.origin = Side.down.window.start(tile_down);
    across.origin = Side.across.window.start(tile_across);
    if constexpr (!kRepeats) corner_ = at(down.origin, across.origin);
  }

  // Hides how the view was made. Short of registers, the compiler would make it anew in each step.
  HW_INLINE void pin() {
    const auto bits = reinterpret_cast<unsigned long long>(corner_);
    const unsigned low = ptx::from_lane(0, static_cast<int>(bits));
    const unsigned long long high = ptx::from_lane(0, static_cast<int>(bits >> 32));
    corner_ = reinterpret_cast<char*>(high << 32 | low);  // NOLINT(performance-no-int-to-ptr)
    if constexpr (!Side.deep.whole()) {
      if constexpr (!Side.down.whole()) down.origin = ptx::from_lane(0, down.origin);
      if constexpr (!Side.across.whole()) across.origin = ptx::from_lane(0, across.origin);
    }
  }

  // The sample at a lane's own indices, plus ones that are the same in all lanes. Unless padding
  // repeats, those only add an offset that costs at most one instruction.
  HW_INLINE char* address(int own_row, int own_column, int row = 0, int column = 0,
                          int own_channel = 0) const {
    if constexpr (kRepeats) {
      return at(down.position(own_row + row), across.position(own_column + column)) +
             own_channel * kBytes;
    } else {
      const unsigned row_step = down.kPitch * row_bytes;
      const unsigned column_step = across.kPitch * column_bytes_;
      const unsigned in_row = own_column * column_step + own_channel * kBytes;
      // 32 bits hold the offset of eight rows, but the lanes that move pixels own rows further
      // down.
      char* const own = Side.channels_last
                            ? corner_ + 1ULL * static_cast<unsigned>(own_row) * row_step + in_row
                            : corner_ + (own_row * row_step + in_row);
      return ptx::opaque(own) + 1ULL * static_cast<unsigned>(row) * row_step +
             1ULL * static_cast<unsigned>(column) * column_step;
    }
  }

  AxisView<Side.down> down;
  AxisView<Side.across> across;
  int row_bytes;
  bool exists = true;
  bool owned = true;  // See AxisView::owns.

 private:
  static constexpr bool kRepeats = AxisView<Side.down>::kRepeats || AxisView<Side.across>::kRepeats;

  HW_INLINE char* at(long long row, long long column) const {
    return corner_ + row * row_bytes + column * column_bytes_;
  }

  int column_bytes_;
  char* corner_;
};

}  // namespace halfwave
