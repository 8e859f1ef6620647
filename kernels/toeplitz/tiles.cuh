// Where a warp's tiles lie, in their tensors and in shared memory.
#pragma once

#include "kernels/device/io.cuh"
#include "kernels/device/parts.cuh"
#include "kernels/toeplitz/shape.h"

namespace halfwave {

// Visits the pairs of parts whose products matter. The small ones come first, since a tensor core
// would cut them short if it added them to a large sum.
template <int Parts, class Visit>
HW_INLINE void for_each_term(Visit visit) {
  HW_ROLLED
  for (int order = Parts - 1; order >= 0; --order) {
    HW_ROLLED
    for (int first = 0; first <= order; ++first) visit(first, order - first);
  }
}

// The whole warp calls this.
template <int Count>
HW_INLINE bool add_if_finite(Accumulator (&totals)[Count], const Accumulator (&sums)[Count]) {
  float zero = 0;
  HW_UNROLL
  for (int i = 0; i < 4 * Count; ++i) zero = ptx::multiply_add(sums[i / 4].at[i % 4], 0, zero);
  if (ptx::ballot(zero != 0) != 0) return false;
  HW_UNROLL
  for (int i = 0; i < 4 * Count; ++i) totals[i / 4].at[i % 4] += sums[i / 4].at[i % 4];
  return true;
}

struct ToeplitzTile {
  bool exists;
  int item;
  Position corner;
};

// The `S.tiles.count` tiles that a warp takes at a time.
struct TileBatch {
  int channel;
  int index;
};

// A tile, or its window, whose layout starts at `corner`. What lies outside `sizes` is not there.
struct TileInTensor {
  const SumTensor& tensor;
  PlaneIndex plane;
  Position corner;
  Position sizes;
  int row_step;
  long long item_stride;
  int items;  // From this one on.
};

// Of a vector among some tiles of neighbouring items.
struct TilePlace {
  int row;
  int column;
  int item = 0;
};

// The samples of such a tile from one on. Places count from that one, and are the same in all
// lanes, so an address takes only an instruction or two.
template <Scalar Data, bool DenseRows, int Items = 1>
class TileSamples {
 public:
  HW_INLINE TileSamples(const TileInTensor& tile, int row, int column)
      : first_{tile.corner.depth, tile.corner.row + row * tile.row_step,
               tile.corner.column + column},
        row_step_(tile.row_step),
        rows_(static_cast<unsigned>(first_.depth) < tile.sizes.depth ? tile.sizes.row : 0),
        columns_(tile.sizes.column),
        items_(tile.items),
        item_bytes_(kBytes * tile.item_stride),
        row_bytes_(kBytes * tile.row_step * tile.tensor.strides[1]),
        column_bytes_(DenseRows ? kBytes : kBytes * tile.tensor.strides[2]),
        start_(ptx::opaque(static_cast<char*>(tile.tensor.data) +
                           kBytes * tile.tensor.offset(tile.plane, first_))) {}

  HW_INLINE Position position(TilePlace at) const {
    return {first_.depth, first_.row + at.row * row_step_, first_.column + at.column};
  }
  HW_INLINE bool has_row(TilePlace at) const {
    return static_cast<unsigned>(position(at).row) < rows_;
  }
  // Left to itself, the compiler would find each item's row and column anew.
  HW_INLINE bool exists(TilePlace at) const {
    const bool in_plane = has_row(at) & (static_cast<unsigned>(position(at).column) < columns_);
    return Items == 1 ? in_plane : at.item < ptx::opaque(in_plane ? items_ : 0);
  }
  HW_INLINE char* global(TilePlace at) const {
    char* const first = start_ + 1LL * at.row * row_bytes_ + at.column * column_bytes_;
    return Items == 1 ? first : ptx::opaque(first) + 1LL * at.item * item_bytes_;
  }

 private:
  static constexpr int kBytes = scalar_bytes(Data);

  Position first_;
  int row_step_;
  unsigned rows_;
  unsigned columns_;
  int items_;
  int item_bytes_;  // See ToeplitzShape::near_items.
  int row_bytes_;   // See toeplitz::kLongestRow.
  long long column_bytes_;
  char* start_;
};

// Whether no earlier block of its tile is flagged. That one stands for the tile in a repair.
template <ToeplitzShape S>
HW_INLINE bool leads_its_tile(const DirectSum& sum, const PlaneBlock& own) {
  constexpr int kWidth = S.line ? 64 : 8;
  constexpr int kAcross = S.width() / kWidth;
  constexpr int kDown = divide_up(S.height(), 8);
  const Position at = sum.blocks.corner(own.block);
  const int top = at.row / 8 % kDown;
  const int left = at.column / kWidth % kAcross;
  bool leads = true;
  HW_UNROLL
  for (int i = 0; i < kDown * kAcross - 1; ++i) {
    const int right = i % kAcross - left;
    const int block = own.block + (i / kAcross - top) * sum.blocks.across.value + right;
    const bool earlier = block < own.block && at.column + right * kWidth < sum.across.results;
    leads &= (sum.flag(own.plane, earlier ? block : own.block) == Flag::kRight) | !earlier;
  }
  return leads;
}

// One warp's tiles.
template <ToeplitzShape S>
class WarpTiles {
 public:
  static constexpr TileLayout kWindow = S.window_layout();
  static constexpr TileLayout kTile = S.tile_layout();

  HW_INLINE explicit WarpTiles(const ToeplitzArguments& arguments) : arguments_(arguments) {
    int index = ptx::block_index();
    if constexpr (S.channels_last())
      first_channel = S.tiles.channels * arguments.channel_groups.split(index);
    slice = arguments.slices.split(index);
    first_tap.row = S.row_taps * arguments.row_chunks.split(index);
    first_tap.depth = S.stacked() ? warp : arguments.depth_chunks.split(index);
    if constexpr (!S.channels_last()) first_channel = index;
    channel = S.channels_last() ? lesser(first_channel + warp, channels() - 1) : index;
  }

  int first_channel;  // Of the block.
  int channel;
  int slice;
  Position first_tap;  // Of the part of the gradient that the block makes.
  const int warp = ptx::from_lane(0, ptx::thread_index() / 32);

  HW_INLINE int channels() const { return arguments_.sum.groups.value; }
  // A warp beyond the last channel goes through the motions, since it moves the others' tiles too.
  HW_INLINE bool has_channel() const {
    return !S.channels_last() || first_channel + warp < channels();
  }

  // Among the warps that share a channel, or all of a repair's flags.
  HW_INLINE int worker() const { return S.workers() == 1 ? slice : slice * S.warps + warp; }
  HW_INLINE int workers() const { return arguments_.slices.value * S.workers(); }

  HW_INLINE TileBatch first_batch() const { return {channel, worker()}; }
  HW_INLINE TileBatch after(TileBatch batch) const { return {channel, batch.index + workers()}; }
  HW_INLINE bool exists(TileBatch batch) const {
    return batch.index < divide_up(arguments_.tiles, S.tiles.count);
  }
  HW_INLINE TileBatch batch_with(const PlaneBlock& own) const {
    const Position at = arguments_.sum.blocks.corner(own.block);
    const int plane = own.plane.item * arguments_.planes.value + at.depth;
    const int row = plane * arguments_.tiles_down.value + at.row / S.height();
    return {own.plane.group, row * arguments_.tiles_across.value + at.column / S.width()};
  }

  HW_INLINE ToeplitzTile tile(TileBatch batch, int index = 0) const {
    int number = batch.index * S.tiles.count + index;
    const bool exists = number < arguments_.tiles;
    if constexpr (S.whole) return {exists, number, {}};
    const int column = S.width() * arguments_.tiles_across.split(number);
    const unsigned down = arguments_.tiles_down.split(number);
    const int row = down / S.row_step * S.row_step * S.height() + down % S.row_step;
    const int depth = S.tiles.planes * arguments_.planes.split(number) + (S.stacked() ? warp : 0);
    return {exists, number, {depth, row, column}};
  }

  // The window that a tile has from one tap on. A compact gradient's is the whole plane.
  HW_INLINE TileInTensor window(const ToeplitzTile& tile, int channel, Position tap) const {
    const DirectSum& sum = arguments_.sum;
    return {sum.source.values,
            {S.grad_taps ? 0 : tile.item, channel, S.grad_taps ? tile.item : 0},
            {tile.corner.depth + tap.depth * arguments_.depth_dilation + sum.depth.first,
             S.grad_taps && S.compact ? 0 : tile.corner.row + tap.row * S.row_step + sum.down.first,
             tile.corner.column + sum.across.first - arguments_.lead},
            {tile.exists ? sum.depth.sources : 0, sum.down.sources, sum.across.sources},
            S.row_step,
            S.grad_taps ? sum.source.values.channel_stride : sum.source.values.item_stride,
            arguments_.tiles - tile.item};
  }
  // The tile itself: of the result, or for the filter's gradient of the output's.
  HW_INLINE TileInTensor in_tensor(const ToeplitzTile& tile, int channel) const {
    const DirectSum& sum = arguments_.sum;
    const auto size = [](const SumAxis& axis) { return S.grad_taps ? axis.taps : axis.results; };
    const SumTensor& tensor = (S.grad_taps ? sum.filters : sum.result).values;
    return {tensor,
            {tile.item, channel, 0},
            tile.corner,
            {tile.exists ? size(sum.depth) : 0, size(sum.down), size(sum.across)},
            S.row_step,
            tensor.item_stride,
            arguments_.tiles - tile.item};
  }

  static HW_INLINE char* memory_of(int warp) {
    constexpr int kBytes = S.warp_bytes();
    constexpr int kSkew = S.vector_skew();
    return reinterpret_cast<char*>(ptx::shared_memory()) + warp * kBytes + (warp >> 3) * kSkew;
  }
  // In a stack, those of the plane that lies so much deeper than the warp's.
  HW_INLINE char* windows(int deeper = 0) const {
    constexpr int kBytes = S.window_bytes();
    const int plane = warp + (S.stacked() ? deeper : 0);
    const bool beyond = S.stacked() && plane >= S.tiles.planes;
    return (beyond ? memory_of(plane - S.tiles.planes) + kBytes : memory_of(plane)) -
           kWindow.origin;
  }
  static HW_INLINE char* tiles_of(int warp) { return memory_of(warp) + kTilesStart; }
  HW_INLINE char* tiles() const { return tiles_of(warp); }
  static HW_INLINE Word* filter_of(int warp) {
    return reinterpret_cast<Word*>(memory_of(warp) + kFilterStart);
  }

  // Where a row group starts. Idle ones get the first one's place.
  static HW_INLINE bool is_idle(int group) { return group >= S.tiles.count * S.tiles.groups; }
  template <TileLayout Layout>
  static HW_INLINE int group_start(unsigned group) {
    return is_idle(group) ? 0
                          : group / S.tiles.groups * Layout.tile +
                                Layout.offset(group % S.tiles.groups * S.tiles.group_rows);
  }

  // Padding is never copied, and so is cleared once.
  HW_INLINE void clear() const {
    const auto clear_bytes = [&](int first, int end) {
      const Word zeros[4] = {};
      for (int at = first + 16 * lane(); at < end; at += 16 * 32)
        store_words<4>(zeros, memory_of(warp) + at);
    };
    constexpr int kEnd = S.used_bytes();
    clear_bytes(0, S.grad_taps || S.repairs_lines() ? kFilterStart : kTilesStart);
    clear_bytes(kFilterStart, kEnd);
    ptx::sync_warp();
  }

  static constexpr int kTilesStart = S.tiles_start();

 private:
  static constexpr int kFilterStart = S.filter_start();

  const ToeplitzArguments& arguments_;
};

}  // namespace halfwave
