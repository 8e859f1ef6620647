// tile.cuh's primitive on Hopper's wgmma, for a strip and a whole table. The table stays in shared
// memory and takes no registers, and the warp is free while the product is under way.
#pragma once

#include "kernels/cuda/device/ptx_warpgroup.cuh"
#include "kernels/cuda/device/tile.cuh"

namespace halfwave {

// Four neighbouring warps must make these together, each with its own strip. The table has the
// blocks of each band in turn, and zeros up to a depth that is a multiple of 16.
template <Scalar S, int Depth, int Bands>
class WideProducts {
 public:
  HW_INLINE void start(const Strip<S, Depth>& strip, const Word* table) {
    HW_UNROLL
    for (int i = 0; i < 4 * kSteps; ++i) {
      operand_[i] = i < Depth / 4 ? strip.part[0][lesser(i, Depth / 4 - 1)] : 0;
      ptx::anchor(operand_[i]);
    }
    anchor_sums();
    ptx::open_wide_mma();
    HW_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      ptx::start_wide_mma<S, 64 * kSteps>(at, operand_ + 4 * step, table + 64 * step, step > 0);
    }
    ptx::close_wide_mma();
  }

  // Waits for all that have been started.
  HW_INLINE void finish() {
    ptx::finish_wide_mma();
    anchor_sums();
  }

  Sums at[Bands];

 private:
  static constexpr int kSteps = divide_up(Depth, 16);

  HW_INLINE void anchor_sums() {
    HW_UNROLL
    for (int i = 0; i < 4 * Bands; ++i) ptx::anchor(at[i / 4].at[i % 4]);
  }

  Word operand_[4 * kSteps];
};

}  // namespace halfwave
