// One pass through memory: see shape.h.
#pragma once

#include "kernels/passes/half_spectrum.cuh"
#include "kernels/passes/stage.cuh"
#include "kernels/passes/transfer.cuh"

namespace halfwave::passes {

template <PassShape S>
class Pass {
 public:
  static HW_INLINE void run(const PassArguments& arguments, const Word* tables) {
    if constexpr (S.selective) {
      if (!arguments.selection.wants_any()) return;
      const int jobs = arguments.planes.count() * kChunks;
      for (int job = ptx::block_index(); job < jobs; job += arguments.grid) {
        const Pass pass(arguments, tables, job);
        if (!arguments.selection.wants(arguments.planes, pass.tile_.plane)) continue;
        pass.transform();
        ptx::sync_block();
      }
    } else {
      Pass(arguments, tables, ptx::block_index()).transform();
    }
  }

 private:
  static constexpr int kChunks = S.chunks();

  // Neighbouring blocks take the same part of different items, and so share the filter's in L2.
  HW_INLINE Pass(const PassArguments& arguments, const Word* tables, int job)
      : arguments_(arguments), tables_(tables) {
    constexpr int kPlanes = S.dimension[0].size();
    tile_.plane.outer = arguments.planes.outers.split(job);
    tile_.chunk = static_cast<unsigned>(job) % kChunks;
    job = static_cast<unsigned>(job) / kChunks;
    tile_.plane.inner = kPlanes * arguments.planes.inners.split(job);
    tile_.plane.group = job;
    find_origin<kColumns>(tile_.chunk);
  }

  template <int Axis>
  HW_INLINE void find_origin(unsigned chunk) {
    constexpr unsigned kCount = S.dimension[Axis].chunks;
    constexpr int kSize = S.dimension[Axis].size();
    tile_.origin[Axis] = chunk % kCount * kSize;
    if constexpr (Axis > 1) find_origin<Axis - 1>(chunk / kCount);
  }

  HW_INLINE void transform() const {
    mover<false>().load();
    stages<kColumns, 0>();
    ptx::sync_block();
    mover<true>().store();
  }

  template <bool Stored>
  HW_INLINE auto mover() const {
    if constexpr ((Stored ? S.result : S.source).layout == Layout::kHalfSpectrum) {
      return HalfSpectrum<S, Stored>(arguments_, tile_, tables_);
    } else {
      return Transfer<S, Stored>(arguments_, tile_);
    }
  }

  // Each stage's inverse undoes it after all the later ones have been undone.
  template <int Axis, int Index>
  HW_INLINE void stages() const {
    constexpr int kStages = S.dimension[Axis].stages;
    if constexpr (Index == kStages) {
      stages<Axis - 1, 0>();
    } else if constexpr (Axis == S.outermost() && Index + 1 == kStages) {
      StageSweep<S, Axis, Index, S.forward, S.inverse>(arguments_, tile_, tables_).run();
    } else {
      if constexpr (S.forward)
        StageSweep<S, Axis, Index, true, false>(arguments_, tile_, tables_).run();
      stages<Axis, Index + 1>();
      if constexpr (S.inverse)
        StageSweep<S, Axis, Index, false, true>(arguments_, tile_, tables_).run();
    }
  }

  const PassArguments& arguments_;
  const Word* tables_;
  Tile tile_;
};

}  // namespace halfwave::passes
