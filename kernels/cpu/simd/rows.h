// Copying some rows of one lane's window between its tensor and contiguous floats.
#pragma once

#include "kernels/cpu/simd/elements.h"

namespace halfwave::cpu::HALFWAVE_SET {

// Some rows of one plane of a window.
struct RowBlock {
  int64_t depth;
  int64_t first_row;
  int64_t rows;
};

// A row block, as one lane finds it in its tensor.
template <Scalar E>
class LaneRowBlock {
 public:
  HW_INLINE LaneRowBlock(const Bundle& bundle, int index, const RowBlock& row_block)
      : rows_(bundle.windows.axes[1]),
        columns_(bundle.windows.axes[2]),
        row_block_(row_block),
        row_bytes_(bundle.operand.strides[1] * scalar_bytes(E)),
        column_bytes_(bundle.operand.strides[2] * scalar_bytes(E)),
        stride_(bundle.operand.strides[2] * columns_.window.pitch) {
    const Bundle::Lane& lane = bundle.lanes[index];
    const AxisMap& depth = bundle.windows.axes[0];
    const int64_t plane = depth.sample(lane.start[0] + row_block.depth * depth.window.pitch);
    if (lane.plane == nullptr || plane == kNowhere) return;
    plane_ = lane.plane + plane * bundle.operand.strides[0] * scalar_bytes(E);
    top_ = lane.start[1] + row_block.first_row * rows_.window.pitch;
    left_ = lane.start[2];
    first_ = columns_.count_before(left_, 0);
    end_ = columns_.count_before(left_, columns_.size);
  }

  // Null for a row of zeros.
  [[nodiscard]] HW_INLINE std::byte* row(int64_t i) const {
    const int64_t sample = rows_.sample(top_ + i * rows_.window.pitch);
    return plane_ == nullptr || sample == kNowhere ? nullptr : plane_ + sample * row_bytes_;
  }

  // Null for a zero.
  [[nodiscard]] HW_INLINE std::byte* sample(std::byte* row, int64_t j) const {
    const int64_t sample = columns_.sample(left_ + j * columns_.window.pitch);
    return row == nullptr || sample == kNowhere ? nullptr : row + sample * column_bytes_;
  }

  // Whether it is zeros, and contiguous runs of at least a vector.
  [[nodiscard]] HW_INLINE bool has_long_runs() const {
    return stride_ == 1 && columns_.before + columns_.after == 0 &&
           (end_ - first_) * (is_one_run() ? row_block_.rows : 1) >= kLanes;
  }

  // Gives each run's place among the row block's samples, its memory, and its length.
  template <class Visit>
  HW_INLINE void for_each_run(Visit visit) const {
    const int64_t together = is_one_run() ? row_block_.rows : 1;
    for (int64_t i = 0; i < row_block_.rows; i += together) {
      if (std::byte* own = row(i))
        visit(i * columns_.window.count + first_, inside(own), together * (end_ - first_));
    }
  }

  HW_INLINE void read(float* to) const {
    const int64_t width = columns_.window.count;
    if (is_one_run()) return read_run<E>(inside(row(0)), stride_, row_block_.rows * width, to);
    const bool repeats = columns_.before + columns_.after > 0;
    for (int64_t i = 0; i < row_block_.rows; ++i, to += width) {
      std::byte* from = row(i);
      if (from == nullptr) {
        clear_run(to, width);
        continue;
      }
      clear_run(to, first_);
      read_run<E>(inside(from), stride_, end_ - first_, to + first_);
      clear_run(to + end_, width - end_);
      if (!repeats) continue;
      read_padding(from, 0, first_, to);
      read_padding(from, end_, width, to);
    }
  }

  HW_INLINE void write(const float* from) const {
    const int64_t width = columns_.window.count;
    if (is_one_run()) return write_run<E>(from, row_block_.rows * width, inside(row(0)), stride_);
    for (int64_t i = 0; i < row_block_.rows; ++i, from += width) {
      if (std::byte* to = row(i)) write_run<E>(from + first_, end_ - first_, inside(to), stride_);
    }
  }

 private:
  // The row's first sample that is not padding.
  [[nodiscard]] HW_INLINE std::byte* inside(std::byte* row) const {
    return first_ == end_ ? row : row + (left_ + first_ * columns_.window.pitch) * column_bytes_;
  }

  [[nodiscard]] HW_INLINE bool is_one_run() const {
    const int64_t width = columns_.window.count;
    return end_ - first_ == width && rows_.window.pitch == 1 && top_ >= 0 &&
           top_ + row_block_.rows <= rows_.size && row_bytes_ == width * stride_ * scalar_bytes(E);
  }

  void read_padding(std::byte* row, int64_t first, int64_t end, float* to) const {
    for (int64_t j = first; j < end; ++j) {
      if (const std::byte* from = sample(row, j)) to[j] = load_some<E>(from, 1)[0];
    }
  }

  const AxisMap& rows_;
  const AxisMap& columns_;
  RowBlock row_block_;
  int64_t row_bytes_;
  int64_t column_bytes_;
  int64_t stride_;
  std::byte* plane_ = nullptr;
  int64_t top_ = 0;
  int64_t left_ = 0;
  // The columns that lie inside the tensor.
  int64_t first_ = 0;
  int64_t end_ = 0;
};

}  // namespace halfwave::cpu::HALFWAVE_SET
