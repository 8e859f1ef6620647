// Moves a warp's own tiles between shared memory and tensors whose rows are contiguous.
// In a stack, each warp brings a share of the windows that all of them read.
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
    } else if (S.stacked()) {
      return;
    } else {
      ptx::sync_warp();
      fetch(batch, depth);
    }
    ptx::finish_copies();
    if constexpr (S.window.realigned || S.tile.realigned) {
      ptx::sync_warp();
      for_each_operand(
          batch, depth,
          []<CopiedRegion Region, TileLayout Layout, int>(const TileInTensor& tile, char* memory) {
            if constexpr (Region.realigned)
              RealigningMover<Region, Layout, S.format.source>(tile, memory).realign();
          });
    }
    sync_readers();
  }

  HW_INLINE void release(TileBatch next) const {
    sync_readers();
    if (own_.exists(next)) fetch(next, 0);
  }

  HW_INLINE void store(TileBatch batch) const {
    constexpr int kBytes = S.tile.vector * kTile.element;
    constexpr int kItems = items_at_once(S.tile);
    const DirectSum& sum = arguments_.sum;
    ptx::sync_warp();
    HW_UNROLL_4
    for (int index = 0; index < S.tiles.count; index += kItems) {
      const TileInTensor tile = own_.in_tensor(own_.tile(batch, index), batch.channel);
      const Mover<S.tile, kTile, S.format.result, kItems> mover(tile,
                                                                own_.tiles() + index * kTile.tile);
      mover.template for_each_vector<kMostCopies>([&](TilePlace at, int /*turn*/) {
        bool wanted = mover.exists(at);
        if constexpr (S.repairs)
          wanted =
              wanted && sum.flag(tile.plane, sum.blocks.index(mover.position(at))) != Flag::kRight;
        Word words[divide_up(kBytes, 4)];
        if constexpr (kBytes == 2) {
          words[0] = *reinterpret_cast<const unsigned short*>(mover.shared(at));
        } else {
          load_words<kBytes / 4>(words, mover.shared(at));
        }
        ptx::store_if<kBytes>(wanted, words, mover.global(at));
      });
    }
  }

 private:
  static constexpr TileLayout kWindow = S.window_layout();
  static constexpr TileLayout kTile = S.tile_layout();
  static constexpr int kMostCopies = 64;

  static HW_INLINE void sync_readers() { S.stacked() ? ptx::sync_block() : ptx::sync_warp(); }

  static constexpr int in_flight(CopiedRegion region) {
    if (!S.needs_registers(region)) return kMostCopies;
    return region.vector > 2 ? 8 : S.compact && S.parts() == 1 ? 32 : 16;
  }
  // Whole planes differ only by their items, so they share the work of finding addresses.
  static constexpr int items_at_once(CopiedRegion region) {
    int items = S.near_items && !region.realigned ? S.tiles.count : 1;
    while (items > 1 && (S.tiles.count % items != 0 || items * region.turns() > in_flight(region)))
      --items;
    return items;
  }

  template <class Visit>
  HW_INLINE void for_each_operand(TileBatch batch, int depth, Visit visit) const {
    const auto tiles = [&]<CopiedRegion Region, TileLayout Layout>(char* memory, auto in_tensor) {
      constexpr int kItems = items_at_once(Region);
      HW_UNROLL_4
      for (int index = 0; index < S.tiles.count; index += kItems) {
        visit.template operator()<Region, Layout, kItems>(in_tensor(own_.tile(batch, index)),
                                                          memory + index * Layout.tile);
      }
    };
    // The last warp's second window would lie beyond the stack's reach.
    const int end = S.stacked() ? 2 * S.tiles.planes - 1 - own_.warp : 1;
    HW_ROLLED
    for (int deeper = 0; deeper < end; deeper += S.tiles.planes) {
      Position tap = S.grad_taps ? own_.first_tap : Position{depth};
      if (S.stacked()) tap.depth = deeper;
      tiles.template operator()<S.window, kWindow>(
          own_.windows(deeper),
          [&](const ToeplitzTile& tile) { return own_.window(tile, batch.channel, tap); });
    }
    if constexpr (S.grad_taps) {
      tiles.template operator()<S.tile, kTile>(own_.tiles(), [&](const ToeplitzTile& tile) {
        return own_.in_tensor(tile, batch.channel);
      });
    }
  }

  HW_INLINE void fetch(TileBatch batch, int depth) const {
    for_each_operand(batch, depth,
                     []<CopiedRegion Region, TileLayout Layout, int Items>(const TileInTensor& tile,
                                                                           char* memory) {
                       if constexpr (Region.realigned) {
                         RealigningMover<Region, Layout, S.format.source>(tile, memory).fetch();
                       } else {
                         copy<Region, Layout, Items>(tile, memory);
                       }
                     });
  }

  template <CopiedRegion Region, TileLayout Layout, int Items>
  static HW_INLINE void copy(const TileInTensor& tile, char* memory) {
    constexpr Scalar kData = S.format.source;
    constexpr int kInFlight = in_flight(Region);
    const Mover<Region, Layout, kData, Items> mover(tile, memory);
    if constexpr (!S.needs_registers(Region)) {
      mover.template for_each_vector<kInFlight>([&](TilePlace at, int /*turn*/) {
        ptx::start_copy_of<2 * Region.vector>(mover.exists(at), mover.shared(at), mover.global(at));
      });
    } else {
      Values<kData, Region.vector> runs[kInFlight];
      const auto load = [&](TilePlace at, int i) {
        runs[i] = {};
        runs[i].load_if(mover.exists(at), mover.global(at));
      };
      const auto put = [&](TilePlace at, int i) {
        HW_UNROLL
        for (int j = 0; j < Region.vector; j += 2) {
          float first = runs[i].get(j);
          float second = Region.vector > 1 ? runs[i].get((j + 1) % Region.vector) : 0;
          HW_UNROLL
          for (int part = 0; part < S.parts(); ++part) {
            const Word pair =
                S.parts() > 1 ? take_part<S.operand()>(first, second) : runs[i].words[0];
            char* const own = mover.shared(at) + j * Layout.element + part * Layout.part;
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
