// Takes the place of kernels/cuda/device/ptx_warpgroup.cuh.
#pragma once
#define HALFWAVE_PTX_WARPGROUP_CUH

#include "tests/kernels/emulator/ptx.h"

namespace halfwave::ptx {

template <Scalar S, int BandWords, int Bands, class Four>
void start_wide_mma(Four (&c)[Bands], Word* a, const Word* b, int adds) {
  for (int band = 0; band < Bands; ++band) {
    const Word* own = b + band * BandWords + thread_index() % 32;
    const Word blocks[2] = {own[0], own[32]};
    if (adds == 0) c[band] = {};
    mma<S, 16>(c[band].at, a, blocks);
  }
}

// A warp that leaves its three partners waiting deadlocks, as it may on the GPU.
inline void open_wide_mma() {
  block().sync(emulator::Block::kNamedBarriers + thread_index() / 128, 128);
}
inline void close_wide_mma() {}
inline void finish_wide_mma() {}
inline void anchor(float& /*value*/) {}
inline void anchor(Word& /*value*/) {}
inline void share_with_wide_mma() {}

}  // namespace halfwave::ptx
