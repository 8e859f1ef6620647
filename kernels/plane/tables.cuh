// The constant matrices of the loop, wherever the planner has found room for them.
#pragma once

#include "kernels/device/real_transform.cuh"
#include "kernels/device/warp_group.cuh"
#include "kernels/plane/memory.h"

namespace halfwave {

// A warp's `Count` pieces of a table of `Total`.
template <PlaneShape S, class Piece, int Count, bool Held, int Total = Count>
class LoopTable {
 public:
  // The block must finish its copies and sync before `get`.
  HW_INLINE void fill(const Word* table, int offset, int first = 0) {
    if constexpr (kInPlace) {
      words_ = table + first * Piece::kWords;
    } else {
      shelf_ = Shelf<Piece, Count, Held>(ptx::shared_memory() + offset);
      shelf_.template fill<S.threads(), Total>(table, first);
    }
  }

  HW_INLINE Piece get(int index) const {
    if constexpr (kInPlace) {
      // A zero that the compiler cannot see, or it would load the whole table before the loop.
      return Table<Piece>{words_ + ptx::from_first_lane(0)}.get(index);
    } else {
      return shelf_.get(index);
    }
  }

 private:
  static constexpr bool kInPlace = !Held && S.block.tables_in_place;

  Shelf<Piece, Count, Held> shelf_;
  const Word* words_ = nullptr;
};

template <PlaneShape S, PlaneExtent Extent>
struct AnalysisTables {
  LoopTable<S, Strip<S.operand, Extent.columns>, S.block.strips, S.block.held.across,
            S.period_across / 16>
      across;
  LoopTable<S, Band<S.operand, Extent.rows>, S.period_down / 8, S.block.held.down> down;
};

template <PlaneShape S>
class LoopTables {
 public:
  HW_INLINE void fill(const PlaneTables& tables, const TeamOf<S>& team) {
    constexpr PlaneMemory kMemory(S);
    source.across.fill(tables.source.across, kMemory.source_across, team.first_strip());
    source.down.fill(tables.source.down, kMemory.source_down);
    if constexpr (S.pass.grad_taps && !S.same_tables) {
      input_.across.fill(tables.input.across, kMemory.input_across, team.first_strip());
      input_.down.fill(tables.input.down, kMemory.input_down);
    }
    if constexpr (S.pass.result) {
      up.fill(tables.result.up, kMemory.up);
      back.fill(tables.result.back, kMemory.back);
    }
  }

  HW_INLINE const auto& input() const {
    if constexpr (S.same_tables) {
      return source;
    } else {
      return input_;
    }
  }

  AnalysisTables<S, S.source.extent> source;
  LoopTable<S, Strip<S.operand, S.period_down>, divide_up(S.result.extent.rows, 16),
            S.block.held.up>
      up;
  LoopTable<S, Band<S.operand, S.period_across>, S.result.extent.columns / 8, S.block.held.back>
      back;

 private:
  AnalysisTables<S, S.input.extent> input_;
};

}  // namespace halfwave
