// Copies between the contiguous and the channels-last layout, a tile at a time.
#pragma once

#include "kernels/device/fragment.cuh"
#include "kernels/elementwise/shape.h"

namespace halfwave {

// A thread's runs of `Run` neighbours in one tile of a matrix.
template <class Element, int Run>
struct TileRuns {
  static constexpr int kSide = TransposeShape::kSide;
  static constexpr int kAcross = kSide / Run;
  static constexpr int kDown = TransposeShape::kThreads / kAcross;
  static constexpr int kTurns = kSide / kDown;

  struct alignas(sizeof(Element) * Run) Neighbours {
    Element at[Run];
  };

  // Visits those that lie inside the matrix, with their places in the tile.
  template <class Visit>
  static HW_INLINE void for_each(const TransposeArguments::Matrices& matrices, int item, int top,
                                 int left, int rows, int columns, Visit visit) {
    const int own_row = static_cast<unsigned>(ptx::thread_index()) / kAcross;
    const int column = static_cast<unsigned>(ptx::thread_index()) % kAcross * Run;
    Element* const first = static_cast<Element*>(matrices.data) + item * matrices.item_stride +
                           (top + own_row) * matrices.row_stride + left + column;
    HW_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      const int row = own_row + turn * kDown;
      if (row < rows - top && column < columns - left)
        visit(turn, row, column,
              *reinterpret_cast<Neighbours*>(first + turn * kDown * matrices.row_stride));
    }
  }
};

template <TransposeShape S, class Element>
HW_INLINE void transpose_tile(const TransposeArguments& arguments) {
  using Read = TileRuns<Element, S.read>;
  using Write = TileRuns<Element, S.written>;
  constexpr int kPitch = S.pitch();
  Element* const tile = reinterpret_cast<Element*>(ptx::shared_memory());
  int item = ptx::block_index();
  const int left = S.kSide * arguments.tiles_across.split(item);
  const int top = S.kSide * arguments.tiles_down.split(item);
  const auto for_each_read = [&](auto visit) {
    Read::for_each(arguments.source, item, top, left, arguments.rows, arguments.columns, visit);
  };

  // All the loads are in flight together.
  typename Read::Neighbours runs[Read::kTurns];
  for_each_read([&](int turn, int /*row*/, int /*column*/, const auto& run) { runs[turn] = run; });
  for_each_read([&](int turn, int row, int column, const auto& /*run*/) {
    HW_UNROLL
    for (int i = 0; i < S.read; ++i) tile[row * kPitch + column + i] = runs[turn].at[i];
  });
  ptx::sync_block();
  Write::for_each(arguments.result, item, left, top, arguments.columns, arguments.rows,
                  [&](int /*turn*/, int column, int row, auto& place) {
                    typename Write::Neighbours run;
                    HW_UNROLL
                    for (int i = 0; i < S.written; ++i)
                      run.at[i] = tile[(row + i) * kPitch + column];
                    place = run;
                  });
}

template <TransposeShape S>
HW_INLINE void transpose(const TransposeArguments& arguments) {
  if constexpr (S.element == 2) {
    transpose_tile<S, unsigned short>(arguments);
  } else {
    transpose_tile<S, Word>(arguments);
  }
}

}  // namespace halfwave
