// Moves a warp's own tiles between shared memory and tensors whose rows are contiguous.
#pragma once

#include "kernels/toeplitz/mover.cuh"

namespace halfwave {

// See traffic.cuh.
template <ToeplitzShape S>
class ContiguousTraffic {
 public:
  HW_INLINE explicit ContiguousTraffic(const ToeplitzArguments& arguments)
      : arguments_(arguments) {}

  HW_INLINE void start(TileBatch batch) const {
    own_.clear();
    release(batch);
  }

  HW_INLINE void await(TileBatch batch, int depth = 0) const {
    if (depth == 0) {
      prefetch_planes(own_.after(batch));
    } else {
      ptx::sync_warp();
      fetch(batch, depth);
    }
    ptx::finish_copies();
    ptx::sync_warp();
    if constexpr (S.window.realigned || S.tile.realigned) {
      for_each_operand(
          batch, depth,
          []<CopiedRegion Region, TileLayout Layout>(const TileInTensor& tile, char* memory) {
            if constexpr (Region.realigned)
              RealigningMover<Region, Layout, S.format.source>(tile, memory).realign();
          });
      ptx::sync_warp();
    }
  }

  HW_INLINE void release(TileBatch next) const {
    ptx::sync_warp();
    if (own_.exists(next)) fetch(next, 0);
  }

  HW_INLINE void store(TileBatch batch) const {
    constexpr int kBytes = S.tile.vector * kTile.element;
    const DirectSum& sum = arguments_.sum;
    ptx::sync_warp();
    HW_UNROLL_4
    for (int index = 0; index < S.tiles.count; ++index) {
      const TileInTensor tile = own_.in_tensor(own_.tile(batch, index), batch.channel);
      const Mover<S.tile, kTile, S.format.result> mover(tile, own_.tiles() + index * kTile.tile);
      mover.template for_each_vector<64>([&](int row, int column, int /*turn*/) {
        bool wanted = mover.exists(row, column);
        if constexpr (S.repairs)
          wanted = wanted && sum.flag(tile.plane, sum.blocks.index(mover.position(row, column))) !=
                                 Flag::kRight;
        Word words[divide_up(kBytes, 4)];
        if constexpr (kBytes == 2) {
          words[0] = *reinterpret_cast<const unsigned short*>(mover.shared(row, column));
        } else {
          load_words<kBytes / 4>(words, mover.shared(row, column));
        }
        ptx::store_if<kBytes>(wanted, words, mover.global(row, column));
      });
    }
  }

 private:
  static constexpr TileLayout kWindow = S.window_layout();
  static constexpr TileLayout kTile = S.tile_layout();

  template <class Visit>
  HW_INLINE void for_each_operand(TileBatch batch, int depth, Visit visit) const {
    const Position tap = S.grad_taps ? own_.first_tap : Position{depth};
    HW_UNROLL_4
    for (int index = 0; index < S.tiles.count; ++index) {
      const ToeplitzTile tile = own_.tile(batch, index);
      visit.template operator()<S.window, kWindow>(own_.window(tile, batch.channel, tap),
                                                   own_.windows() + index * kWindow.tile);
      if constexpr (S.grad_taps)
        visit.template operator()<S.tile, kTile>(own_.in_tensor(tile, batch.channel),
                                                 own_.tiles() + index * kTile.tile);
    }
  }

  HW_INLINE void fetch(TileBatch batch, int depth) const {
    for_each_operand(
        batch, depth,
        []<CopiedRegion Region, TileLayout Layout>(const TileInTensor& tile, char* memory) {
          if constexpr (Region.realigned) {
            RealigningMover<Region, Layout, S.format.source>(tile, memory).fetch();
          } else {
            copy<Region, Layout>(tile, memory);
          }
        });
  }

  // Samples that must be split, or that are not aligned in pairs, pass through registers.
  template <CopiedRegion Region, TileLayout Layout>
  static HW_INLINE void copy(const TileInTensor& tile, char* memory) {
    constexpr Scalar kData = S.format.source;
    const Mover<Region, Layout, kData> mover(tile, memory);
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

  // Sends for a batch of whole planes, so that it is in L2 when there is room to copy it.
  HW_INLINE void prefetch_planes(TileBatch batch) const {
    constexpr int kBytes = scalar_bytes(S.format.source);
    constexpr int kLanes = 32 / S.tiles.count;
    const ToeplitzTile tile = own_.tile(batch, lane() / kLanes);
    const auto prefetch = [&](const TileInTensor& own) {
      const char* const start =
          static_cast<const char*>(own.tensor.data) + kBytes * own.tensor.offset(own.plane);
      HW_UNROLL
      for (int first = 0; first < kBytes * S.height() * S.width(); first += 128 * kLanes) {
        const int offset = first + 128 * (lane() % kLanes);
        ptx::prefetch_to_l2_if(tile.exists && lane() < kLanes * S.tiles.count &&
                                   offset < kBytes * own.sizes.row * own.sizes.column,
                               start + offset);
      }
    };
    if (!S.whole || !arguments_.prefetches) return;
    prefetch(own_.window(tile, batch.channel, {}));
    if (S.grad_taps) prefetch(own_.in_tensor(tile, batch.channel));
  }

  const ToeplitzArguments& arguments_;
  const WarpTiles<S> own_{arguments_};
};

}  // namespace halfwave
