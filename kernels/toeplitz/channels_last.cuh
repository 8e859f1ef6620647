// Moves a block's tiles between channels-last tensors and its warps, one channel to each. With 16
// channels or more, every sector is whole. Pixels arrive in a stage in the background, a step or
// two before they are transposed.
//
// A pixel's few channels would hold a whole line of L1 while they are on their way, so ordinary
// copies keep too few bytes in flight. The bulk copy engine needs no such line.
#pragma once

#include "kernels/toeplitz/squares.cuh"

namespace halfwave {

// See traffic.cuh. All the block's warps make each call.
template <ToeplitzShape S>
class SquareTraffic {
 public:
  HW_INLINE explicit SquareTraffic(const ToeplitzArguments& arguments) : arguments_(arguments) {}

  HW_INLINE void start(TileBatch batch) {
    ahead_ = batch;
    if constexpr (S.bulk_loads) ptx::init_mbarriers<S.stages>(mbarrier());
    HW_ROLLED
    for (int i = 0; i < S.stages; ++i) fetch_ahead();
    own_.clear();
    if constexpr (!S.grad_taps) ptx::sync_block();
  }

  HW_INLINE void await(TileBatch /*batch*/, int depth = 0) {
    if constexpr (S.bulk_loads) {
      ptx::await_bytes(mbarrier(), (step_ / S.stages - 1) % 2);
    } else {
      ptx::finish_copy_groups<S.stages - 1>();
    }
    // Otherwise `store` has seen to it that the last windows were read.
    S.grad_taps || depth > 0 ? ptx::sync_block() : ptx::sync_warp();
    windows_.deposit(stage());
    if constexpr (S.grad_taps) tiles_.deposit(stage() + kWindowsBytes);
    ptx::sync_block();
    fetch_ahead();
    send_results();
  }

  HW_INLINE void release(TileBatch /*next*/) const {}

  HW_INLINE void store(TileBatch batch) {
    if constexpr (S.bulk_stores) {
      ptx::finish_bulk_stores<0>();
      ptx::sync_block();
      tiles_.withdraw(memory() + kResultsStart);
      ptx::show_to_bulk_stores();
      staged_ = batch;
      // The next batch's barrier serves, if there is one.
      if (own_.exists(own_.after(batch))) return;
      ptx::sync_block();
      send_results();
      ptx::finish_bulk_stores<0>();
    } else {
      ptx::sync_block();
      tiles_.send(own_.in_tensor(own_.tile(batch, tiles_.tile()), tiles_.channel()));
    }
  }

 private:
  using Own = WarpTiles<S>;
  static constexpr int kWindowsBytes = S.tiles.count * S.box_bytes(S.window);
  static constexpr int kStageBytes = S.stage_bytes();
  static constexpr int kStagesStart = S.stages_start();
  static constexpr int kResultsStart = S.results_start();
  static constexpr int kMbarriersStart = S.mbarriers_start();

  static HW_INLINE char* memory() { return reinterpret_cast<char*>(ptx::shared_memory()); }
  HW_INLINE char* stage() const { return memory() + kStagesStart + step_ % S.stages * kStageBytes; }
  HW_INLINE Word* mbarrier() const {
    return ptx::shared_memory() + kMbarriersStart / 4 + step_ % S.stages * 2;
  }

  // Refills the stage whose turn it was.
  HW_INLINE void fetch_ahead() {
    if (own_.exists(ahead_))
      fetch(S.grad_taps ? own_.first_tap : Position{static_cast<int>(step_ % S.depth_taps)});
    if constexpr (!S.bulk_loads) ptx::end_copy_group();
    if (++step_ % S.depth_taps == 0) ahead_ = own_.after(ahead_);
  }

  HW_INLINE void fetch(Position tap) const {
    if constexpr (S.bulk_loads) {
      if (ptx::thread_index() == 0) ptx::expect_bytes(mbarrier(), kStageBytes);
      for_each_own_tile(ahead_, [&](const ToeplitzTile& tile, int index) {
        with_box<S.window>(stage(), index, tile.item, own_.window(tile, 0, tap).corner,
                           [&](Word* box, const auto& corner) {
                             ptx::start_box_load(box, arguments_.window_map, corner, mbarrier());
                           });
        if constexpr (S.grad_taps) {
          with_box<S.tile>(stage() + kWindowsBytes, index, tile.item, tile.corner,
                           [&](Word* box, const auto& corner) {
                             ptx::start_box_load(box, arguments_.tile_map, corner, mbarrier());
                           });
        }
      });
    } else {
      windows_.fetch(own_.window(own_.tile(ahead_, windows_.tile()), windows_.channel(), tap),
                     stage());
      if constexpr (S.grad_taps)
        tiles_.fetch(own_.in_tensor(own_.tile(ahead_, tiles_.tile()), tiles_.channel()),
                     stage() + kWindowsBytes);
    }
  }

  HW_INLINE void send_results() {
    if constexpr (S.bulk_stores) {
      if (staged_.index < 0) return;
      for_each_own_tile(staged_, [&](const ToeplitzTile& tile, int index) {
        with_box<S.tile>(memory() + kResultsStart, index, tile.item, tile.corner,
                         [&](Word* box, const auto& corner) {
                           ptx::start_box_store(box, arguments_.tile_map, corner);
                         });
      });
      staged_.index = -1;
    }
  }

  // One thread starts a tile's bulk copies. Those of a tile that does not exist miss the tensor.
  template <class Visit>
  HW_INLINE void for_each_own_tile(TileBatch batch, Visit visit) const {
    HW_ROLLED
    for (int index = own_.warp; index < S.tiles.count; index += S.warps) {
      if (lane() == 0) visit(own_.tile(batch, index), index);
    }
  }

  template <CopiedRegion Region, class Copy>
  HW_INLINE void with_box(char* boxes, int index, int item, Position corner, Copy copy) const {
    constexpr int kBytes = S.box_bytes(Region);
    const int start[] = {own_.first_channel, corner.column + Region.left,
                         corner.row + Region.top * S.row_step, corner.depth, item};
    copy(reinterpret_cast<Word*>(boxes + index * kBytes), start);
  }

  const ToeplitzArguments& arguments_;
  const Own own_{arguments_};
  const SquareMover<S, S.window, Own::kWindow, 0> windows_{own_};
  const SquareMover<S, S.tile, Own::kTile, Own::kTilesStart> tiles_{own_};
  unsigned step_ = 0;  // Of the fetches: a batch has one for each of its depth taps.
  TileBatch ahead_{};
  TileBatch staged_{0, -1};  // Whose results wait to be sent, if any do.
};

}  // namespace halfwave
