// Copies [items, channels, length] to [items, length, channels], through squares in shared memory,
// so that both sides move whole sectors.
#pragma once

#include "kernels/cuda/device/ptx.cuh"
#include "kernels/plan/line_shape.h"

namespace halfwave {

template <LineTransposeShape S>
class LineTranspose {
 public:
  HW_INLINE explicit LineTranspose(const LineArguments& arguments) : arguments_(arguments) {}

  HW_INLINE void run() const {
    const int rows = arguments_.channels;
    const int columns = arguments_.source.length;
    const int across = divide_up(columns, S.kSide);
    const int down = divide_up(rows, S.kSide);
    const int left = ptx::block_index() % across * S.kSide;
    const int top = ptx::block_index() / across % down * S.kSide;
    const int item = ptx::block_index() / across / down;
    const int inner = ptx::thread_index() % S.kSide;
    const int outer = ptx::thread_index() / S.kSide;
    const auto address = [&](const Lines& lines, int row, int column) {
      return static_cast<char*>(lines.data) +
             (item * lines.item_stride + row * lines.channel_stride + column) * S.bytes;
    };

    Word values[kEach] = {};
    HW_UNROLL
    for (int i = 0; i < kEach; ++i) {
      const int row = top + outer + i * kStep;
      ptx::load_if<S.bytes>(row < rows && left + inner < columns, values + i,
                            address(arguments_.source, row, left + inner));
    }
    Word* const square = ptx::shared_memory();
    HW_UNROLL
    for (int i = 0; i < kEach; ++i) square[(outer + i * kStep) * S.kPitch + inner] = values[i];
    ptx::sync_block();
    HW_UNROLL
    for (int i = 0; i < kEach; ++i) {
      const int column = outer + i * kStep;
      ptx::store_if<S.bytes>(left + column < columns && top + inner < rows,
                             square + inner * S.kPitch + column,
                             address(arguments_.result, left + column, top + inner));
    }
  }

 private:
  static constexpr int kStep = S.threads() / S.kSide;
  static constexpr int kEach = S.kSide / kStep;

  const LineArguments& arguments_;
};

}  // namespace halfwave
