// What the transforms to the lowest modes and back share: a warp's job, and a lane's rows.
#pragma once

#include "kernels/device/complex.cuh"
#include "kernels/device/io.cuh"
#include "kernels/device/point.cuh"
#include "kernels/device/scaling.cuh"
#include "kernels/modes/shape.h"

namespace halfwave::modes {

HW_INLINE int lane_row() { return lane() / 4; }
HW_INLINE int quarter() { return lane() % 4; }

// A block stays on its multiprocessor, and its warps go from job to job.
template <ModesShape S>
struct WarpJob {
  HW_INLINE explicit WarpJob(const ModesArguments& arguments)
      : index(ptx::thread_index() / 32 * arguments.grid + ptx::block_index()) {
    decode(arguments);
  }

  HW_INLINE void advance(const ModesArguments& arguments) {
    index += S.warps * arguments.grid;
    decode(arguments);
  }

  HW_INLINE void decode(const ModesArguments& arguments) {
    plane = index;
    across_share = arguments.across_shares.split(plane);
    down_share = arguments.down_shares.split(plane);
    part = arguments.parts.split(plane);
    first_tile = part * arguments.part_tiles;
    end_tile = lesser(first_tile + arguments.part_tiles, arguments.tiles);
  }

  int index;
  int plane = 0;
  int part = 0;
  int down_share = 0;
  int across_share = 0;
  int first_tile = 0;
  int end_tile = 0;
};

template <ModesShape S>
HW_INLINE Word* warp_memory() {
  return ptx::shared_memory() + ptx::thread_index() / 32 * S.warp_words();
}

// The block must finish its copies and sync before it reads them.
template <ModesShape S>
HW_INLINE const Word* start_tables(const ModesArguments& arguments) {
  if constexpr (S.shared_tables) {
    Word* const tables = ptx::shared_memory() + S.warps * S.warp_words();
    for (int i = 4 * ptx::thread_index(); i < arguments.table_words; i += 4 * 32 * S.warps)
      ptx::start_copy(tables + i, arguments.tables + i);
    return tables;
  } else {
    return arguments.tables;
  }
}

// sums += A B^T. Of split operands, the large terms come last.
template <class A, class B>
HW_INLINE void add_products(Accumulator& sums, const A& a, const B& b) {
  HW_UNROLL
  for (int term = A::kParts == 2 ? 2 : 0; term >= 0; --term) add_term(sums, a, b, term);
}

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

  HW_INLINE Row(const ModesArguments& arguments, int plane, int tile, int half) {
    const int start = (tile * kTileRows + 8 * half + lane_row()) * arguments.width;
    char* const first = static_cast<char*>(arguments.samples) +
                        (1LL * plane * arguments.plane_size + start) * kBytes;
    shift_ = S.aligned ? 0 : reinterpret_cast<unsigned long long>(first) % kSectorBytes / kBytes;
    count_ = greater(lesser(arguments.width, arguments.plane_size - start), 0);
    own_ = first + (kRun * quarter() - shift_) * kBytes;
    turns_ = arguments.step * ((S.line() ? start : 0) - shift_) >> 32;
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
    const auto turns = static_cast<float>(static_cast<int>(turns_ * mode));
    Point<float> unit;
    if constexpr (S.operand == Scalar::kSplit) {
      ptx::cos_and_sin_of_turns(turns * 0x1p-32F, unit.re, unit.im);
    } else {
      ptx::cos_and_sin(turns * (6.2831853F * 0x1p-32F), unit.re, unit.im);
    }
    return unit;
  }

 private:
  char* own_;
  int shift_;
  int count_;
  unsigned turns_;  // In units of 2^-32, so that whole turns drop out.
};

}  // namespace halfwave::modes
