// The constant matrices of the loop, wherever the planner has found room for them.
#pragma once

#include "kernels/device/real_transform.cuh"
#include "kernels/plane/memory.h"
#include "kernels/plane/warp_group.cuh"

namespace halfwave {

struct SideTables {
  const Word* across;  // Warp tiles [FFT size across, columns]
  const Word* down;    // Row blocks [FFT size down, rows]
  const Word* up;      // Warp tiles [rows, FFT size down]
  const Word* back;    // Row blocks [columns, FFT size across]
};

// Those that a pass does not use are null. The taps' are split; the rest hold operands.
struct PlaneTables {
  SideTables source;
  SideTables result;
  SideTables input;
  SideTables taps;
};

// A warp's `Count` fragments of a table of `Total`.
template <PlaneShape S, class Element, int Count, bool InRegisters, int Total = Count>
class LoopTable {
 public:
  // The block must finish its copies and sync before `get`.
  HW_INLINE void fill(const Word* table, int offset, int first = 0) {
    if constexpr (kInPlace) {
      words_ = table + first * Element::kWords;
    } else {
      array_ = FragmentArray<Element, Count, InRegisters>(ptx::shared_memory() + offset);
      array_.template fill<S.threads(), Total>(table, first);
    }
  }

  HW_INLINE Element get(int index) const {
    if constexpr (kInPlace) {
      // A zero that the compiler cannot see, or it would load the whole table before the loop.
      return Table<Element>{words_ + ptx::from_lane(0, 0)}.get(index);
    } else {
      return array_.get(index);
    }
  }

 private:
  static constexpr bool kInPlace = !InRegisters && S.block.tables_in_place;

  FragmentArray<Element, Count, InRegisters> array_;
  const Word* words_ = nullptr;
};

template <PlaneShape S, PlaneExtent Extent>
struct FftTables {
  LoopTable<S, FragmentA<S.operand, Extent.columns>, S.block.warp_tiles,
            S.block.in_registers.across, S.fft_columns / 16>
      across;
  LoopTable<S, FragmentB<S.operand, Extent.rows>, S.fft_rows / 8, S.block.in_registers.down> down;
};

template <PlaneShape S>
class LoopTables {
 public:
  HW_INLINE void fill(const PlaneTables& tables, const PlaneWarpGroup<S>& warp_group) {
    constexpr PlaneMemory kMemory(S);
    source.across.fill(tables.source.across, kMemory.source_across, warp_group.first_warp_tile());
    source.down.fill(tables.source.down, kMemory.source_down);
    if constexpr (S.pass.grad_taps && !S.same_tables) {
      input_.across.fill(tables.input.across, kMemory.input_across, warp_group.first_warp_tile());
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

  FftTables<S, S.source.extent> source;
  LoopTable<S, FragmentA<S.operand, S.fft_rows>, divide_up(S.result.extent.rows, 16),
            S.block.in_registers.up>
      up;
  LoopTable<S, FragmentB<S.operand, S.fft_columns>, S.result.extent.columns / 8,
            S.block.in_registers.back>
      back;

 private:
  FftTables<S, S.input.extent> input_;
};

}  // namespace halfwave
