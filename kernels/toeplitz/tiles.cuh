// Where a warp's tiles lie, and their way between main memory and shared memory.
#pragma once

#include "kernels/device/parts.cuh"
#include "kernels/toeplitz/mover.cuh"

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
    channel = ptx::block_index();
    slice = arguments.slices.split(channel);
    first_tap.row = S.row_taps * arguments.row_chunks.split(channel);
    first_tap.depth = arguments.depth_chunks.split(channel);
  }

  int channel;
  int slice;
  Position first_tap;  // Of the part of the gradient that the block makes.
  const int warp = ptx::from_lane(0, ptx::thread_index() / 32);

  // Among the warps that share a channel, or all of a repair's flags.
  HW_INLINE int worker() const { return slice * S.warps + warp; }
  HW_INLINE int workers() const { return arguments_.slices.value * S.warps; }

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
    const int row = S.height() * arguments_.tiles_down.split(number);
    const int depth = arguments_.planes.split(number);
    return {exists, number, {depth, row, column}};
  }

  static HW_INLINE char* memory_of(int warp) {
    constexpr int kBytes = S.warp_bytes();
    return reinterpret_cast<char*>(ptx::shared_memory()) + warp * kBytes;
  }
  HW_INLINE char* windows() const { return memory_of(warp); }
  HW_INLINE char* tiles() const { return windows() + kTilesStart; }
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
    constexpr int kBytes = S.warp_bytes();
    const Word zeros[4] = {};
    for (int at = 16 * lane(); at < kBytes; at += 16 * 32) store_words<4>(zeros, windows() + at);
    ptx::sync_warp();
  }

  // Starts copying the windows that a batch has from one tap on.
  HW_INLINE void fetch_windows(TileBatch batch, Position tap) const {
    const DirectSum& sum = arguments_.sum;
    for_each_tile(batch, [&](const ToeplitzTile& tile, int index) {
      const Position corner{tile.corner.depth + tap.depth + sum.depth.first,
                            tile.corner.row + tap.row + sum.down.first,
                            tile.corner.column + sum.across.first - arguments_.lead};
      const PlaneIndex plane{S.grad_taps ? 0 : tile.item, batch.channel,
                             S.grad_taps ? tile.item : 0};
      fetch<S.window, kWindow>(
          sum.source.values, plane, corner,
          {tile.exists ? sum.depth.sources : 0, sum.down.sources, sum.across.sources},
          windows() + index * kWindow.tile);
    });
  }

  // The same for its tiles of the output's gradient.
  HW_INLINE void fetch_tiles(TileBatch batch) const {
    const DirectSum& sum = arguments_.sum;
    for_each_tile(batch, [&](const ToeplitzTile& tile, int index) {
      fetch<S.tile, kTile>(sum.filters.values, {tile.item, batch.channel, 0}, tile.corner,
                           {tile.exists ? sum.depth.taps : 0, sum.down.taps, sum.across.taps},
                           tiles() + index * kTile.tile);
    });
  }

  // Sends for a batch of whole planes, so that it is in L2 when there is room to copy it.
  HW_INLINE void prefetch_planes(TileBatch batch) const {
    constexpr int kBytes = scalar_bytes(S.format.source);
    constexpr int kLanes = 32 / S.tiles.count;
    const DirectSum& sum = arguments_.sum;
    const auto [exists, item, corner] = tile(batch, lane() / kLanes);
    const auto prefetch = [&](const SumTensor& tensor, PlaneIndex plane, int samples) {
      const char* const start =
          static_cast<const char*>(tensor.data) + kBytes * tensor.offset(plane);
      HW_UNROLL
      for (int first = 0; first < kBytes * S.height() * S.width(); first += 128 * kLanes) {
        const int offset = first + 128 * (lane() % kLanes);
        ptx::prefetch_to_l2_if(
            exists && lane() < kLanes * S.tiles.count && offset < kBytes * samples, start + offset);
      }
    };
    if (!S.whole || !arguments_.prefetches) return;
    prefetch(sum.source.values, {S.grad_taps ? 0 : item, batch.channel, S.grad_taps ? item : 0},
             sum.down.sources * sum.across.sources);
    if (S.grad_taps)
      prefetch(sum.filters.values, {item, batch.channel, 0}, sum.down.taps * sum.across.taps);
  }

  HW_INLINE void store_tiles(TileBatch batch) const {
    constexpr int kBytes = S.tile.vector * kTile.element;
    const DirectSum& sum = arguments_.sum;
    for_each_tile(batch, [&](const ToeplitzTile& tile, int index) {
      const PlaneIndex plane{tile.item, batch.channel, 0};
      const Mover<S.tile, kTile, S.format.result> mover(
          sum.result.values, plane, tile.corner,
          {tile.exists ? sum.depth.results : 0, sum.down.results, sum.across.results},
          tiles() + index * kTile.tile);
      mover.template for_each_vector<64>([&](int row, int column, int /*turn*/) {
        bool wanted = mover.exists(row, column);
        if constexpr (S.repairs)
          wanted = wanted &&
                   sum.flag(plane, sum.blocks.index(mover.position(row, column))) != Flag::kRight;
        Word words[divide_up(kBytes, 4)];
        if constexpr (kBytes == 2) {
          words[0] = *reinterpret_cast<const unsigned short*>(mover.shared(row, column));
        } else {
          load_words<kBytes / 4>(words, mover.shared(row, column));
        }
        ptx::store_if<kBytes>(wanted, words, mover.global(row, column));
      });
    });
  }

  template <class Visit>
  HW_INLINE void for_each_tile(TileBatch batch, Visit visit) const {
    HW_UNROLL_4
    for (int index = 0; index < S.tiles.count; ++index) visit(tile(batch, index), index);
  }

 private:
  static constexpr int kTilesStart = S.tiles_start();
  static constexpr int kFilterStart = S.filter_start();

  // What lies outside `sizes` is zero. Samples that must be split, or that are not aligned in
  // pairs, pass through registers.
  template <CopiedRegion Region, TileLayout Layout>
  static HW_INLINE void fetch(const SumTensor& tensor, PlaneIndex plane, Position corner,
                              Position sizes, char* memory) {
    constexpr Scalar kData = S.format.source;
    const Mover<Region, Layout, kData> mover(tensor, plane, corner, sizes, memory);
    if constexpr (S.parts() == 1 && Region.vector > 1) {
      mover.template for_each_vector<64>([&](int row, int column, int /*turn*/) {
        ptx::start_copy_of<2 * Region.vector>(mover.exists(row, column), mover.shared(row, column),
                                              mover.global(row, column));
      });
    } else {
      constexpr int kInFlight = Region.vector > 2 ? 8 : 16;
      Values<kData, Region.vector> runs[kInFlight];
      const auto load = [&](int row, int column, int i) {
        runs[i] = {};
        runs[i].load_if(mover.exists(row, column), mover.global(row, column));
      };
      const auto put = [&](int row, int column, int i) {
        HW_UNROLL
        for (int j = 0; j < Region.vector; j += 2) {
          float first = runs[i].get(j);
          float second = Region.vector > 1 ? runs[i].get((j + 1) % Region.vector) : 0;
          HW_UNROLL
          for (int part = 0; part < S.parts(); ++part) {
            const Word pair =
                S.parts() > 1 ? take_part<S.operand()>(first, second) : runs[i].words[0];
            char* const own = mover.shared(row, column + j) + part * Layout.part;
            if constexpr (Region.vector > 1) {
              *reinterpret_cast<Word*>(own) = pair;
            } else {
              *reinterpret_cast<unsigned short*>(own) = pair;
            }
          }
        }
      };
      mover.template for_each_vector<kInFlight>(load, put);
    }
  }

  const ToeplitzArguments& arguments_;
};

}  // namespace halfwave
