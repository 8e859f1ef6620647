// What the transforms to the lowest modes and back share: a warp's job, and a lane's rows.
#pragma once

#include "kernels/device/io.cuh"
#include "kernels/device/point.cuh"
#include "kernels/device/scaling.cuh"
#include "kernels/modes/shape.h"

namespace halfwave::modes {

HW_INLINE int lane_row() { return lane() / 4; }
HW_INLINE int quarter() { return lane() % 4; }

// Warps that share samples are neighbours.
struct WarpJob {
  HW_INLINE explicit WarpJob(const ModesArguments& arguments) {
    unsigned index = (kThreads / 32U) * ptx::block_index() + ptx::thread_index() / 32;
    const auto take = [&](unsigned count) {
      const unsigned own = index % count;
      index /= count;
      return static_cast<int>(own);
    };
    across_share = take(arguments.across_shares);
    down_share = take(arguments.down_shares);
    part = take(arguments.parts);
    plane = index;
    const int each = divide_up(arguments.tiles, arguments.parts);
    first_tile = part * each;
    end_tile = lesser(first_tile + each, arguments.tiles);
  }

  long long plane;
  int part;
  int down_share;
  int across_share;
  int first_tile;
  int end_tile;
};

HW_INLINE float weight_of(const ModesArguments& arguments, int mode) {
  return mode == 0 || 2 * mode == arguments.period ? 1 : arguments.doubled;
}

// One of a lane's two rows in a tile, seen through a window that starts at an aligned address.
template <ModesShape S>
class Row {
 public:
  static constexpr int kBytes = scalar_bytes(S.data);
  static constexpr int kLoaded = 16 / kBytes;
  using Piece = Values<S.data, kLoaded>;
  static constexpr bool kHasPhase = S.line() || !S.aligned;

  HW_INLINE Row(const ModesArguments& arguments, long long plane, int tile, int half) {
    const int start = (tile * kTileRows + 8 * half + lane_row()) * arguments.width;
    char* const first =
        static_cast<char*>(arguments.samples) + (plane * arguments.plane_size + start) * kBytes;
    shift_ = S.aligned ? 0 : reinterpret_cast<unsigned long long>(first) / kBytes % kRun;
    count_ = greater(lesser(arguments.width, arguments.plane_size - start), 0);
    own_ = first + (kRun * quarter() - shift_) * kBytes;
    turns_ = static_cast<float>((S.line() ? start : 0) - shift_) / arguments.period;
  }

  // The rest is about the lane's run in a chunk, or a piece of that.
  HW_INLINE char* address(int chunk, int piece = 0) const {
    return own_ + (chunk * kChunk + piece * kLoaded) * kBytes;
  }
  HW_INLINE int column(int chunk, int piece = 0) const {
    return chunk * kChunk + piece * kLoaded + kRun * quarter() - shift_;
  }
  HW_INLINE bool has(int column) const { return static_cast<unsigned>(column) < count_; }
  HW_INLINE bool has_any(int chunk, int piece) const {
    const int first = column(chunk, piece);
    return S.aligned ? first < count_ : first + kLoaded > 0 && first < count_ && count_ > 0;
  }
  HW_INLINE bool has_all(int chunk, int piece) const {
    return has(column(chunk, piece)) && (S.aligned || has(column(chunk, piece) + kLoaded - 1));
  }

  // exp(2 pi i mode origin / period), for the origin of the window.
  HW_INLINE Point<float> phase(int mode) const {
    const float turns = turns_ * static_cast<float>(mode);
    Point<float> unit;
    ptx::cos_and_sin(6.2831853F * (turns - (turns + 0x1.8p23F - 0x1.8p23F)), unit.re, unit.im);
    return unit;
  }

 private:
  char* own_;
  int shift_;
  int count_;
  float turns_;
};

}  // namespace halfwave::modes
