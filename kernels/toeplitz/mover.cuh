// A lane's part in moving a region between a tensor and shared memory.
#pragma once

#include "kernels/device/io.cuh"
#include "kernels/toeplitz/shape.h"

namespace halfwave {

// Rows and columns count from the lane's first vector. They are the same in all lanes, so each
// address is an instruction or two away from that one's.
template <CopiedRegion Region, TileLayout Layout, Scalar Data>
class Mover {
 public:
  // `corner` is the place of the layout's in the tensor, which has these `sizes`.
  HW_INLINE Mover(const SumTensor& tensor, PlaneIndex plane, Position corner, Position sizes,
                  char* memory)
      : first_{corner.depth, corner.row + Region.top + own_row(),
               corner.column + Region.left + own_column()},
        rows_(static_cast<unsigned>(corner.depth) < sizes.depth ? sizes.row : 0),
        columns_(sizes.column),
        row_bytes_(kBytes * tensor.strides[1]),
        column_bytes_(Region.vector > 1 ? kBytes : kBytes * tensor.strides[2]),
        global_(
            ptx::opaque(static_cast<char*>(tensor.data) + kBytes * tensor.offset(plane, first_))),
        memory_(memory) {}

  HW_INLINE Position position(int row, int column) const {
    return {first_.depth, first_.row + row, first_.column + column};
  }
  HW_INLINE bool exists(int row, int column) const {
    return (static_cast<unsigned>(first_.row + row) < rows_) &
           (static_cast<unsigned>(first_.column + column) < columns_);
  }
  HW_INLINE char* global(int row, int column) const {
    return global_ + row * row_bytes_ + column * column_bytes_;
  }
  HW_INLINE char* shared(int row, int column) const {
    const int in_group = static_cast<unsigned>(row) % Layout.group_rows;
    return memory_ + Layout.offset(Region.top + own_row() + in_group, Region.left + own_column()) +
           Layout.offset(row - in_group, column);
  }

  // Visits the lane's vectors, up to `AtOnce` at a time, with their turn among those. Each visitor
  // sees all of them before the next one does.
  template <int AtOnce, class... Visit>
  HW_INLINE void for_each_vector(Visit... visits) const {
    constexpr int kTurnsAcross = divide_up(Region.columns, kAcross * Region.vector);
    constexpr int kTurns = kTurnsAcross * divide_up(Region.rows, kDown);
    constexpr int kRound = divide_up(kTurns, divide_up(kTurns, AtOnce));
    if (own_row() >= Region.rows || own_column() >= Region.columns) return;
    const auto round = [&](unsigned first, auto visit) {
      HW_UNROLL
      for (int i = 0; i < kRound; ++i) {
        const int row = (first + i) / kTurnsAcross * kDown;
        const int column = (first + i) % kTurnsAcross * kAcross * Region.vector;
        // In most turns the compiler can tell that every lane has a vector.
        const bool has_row = row + kDown <= Region.rows || row + own_row() < Region.rows;
        const bool has_column = column == 0 || column + kAcross * Region.vector <= Region.columns ||
                                column + own_column() < Region.columns;
        if (has_row && has_column) visit(row, column, i);
      }
    };
    HW_ROLLED
    for (int first = 0; first < kTurns; first += kRound) (round(first, visits), ...);
  }

 private:
  static constexpr int kBytes = scalar_bytes(Data);
  static constexpr int kAcross = Region.lanes_across();
  static constexpr int kDown = 32 / kAcross;

  static HW_INLINE int own_row() { return (ptx::thread_index() & 31) / kAcross; }
  static HW_INLINE int own_column() {
    return (ptx::thread_index() & (kAcross - 1)) * Region.vector;
  }

  Position first_;
  unsigned rows_;
  unsigned columns_;
  long long row_bytes_;
  long long column_bytes_;
  char* global_;
  char* memory_;
};

}  // namespace halfwave
