// The last step of a strictly causal convolution: sums each row's triangle directly, adds what the
// squares gave, applies the gate and rounds.
//
// It uses fp32 multiply-adds and no tensor core, so that an output never meets a later sample, not
// even times zero.
#pragma once

#include "kernels/device/io.cuh"
#include "kernels/diagonal/shape.h"

namespace halfwave {

template <DiagonalShape S>
class Diagonal {
 public:
  HW_INLINE explicit Diagonal(const DiagonalArguments& arguments) : arguments_(arguments) {}

  HW_INLINE void run() const {
    load();
    ptx::sync_block();

    const int own_index = warp() / kWarpsARow * 32 + lane();
    float* const own = row(own_index);
    const float* const own_taps = taps(own_index);
    const int early = warp() % kWarpsARow;
    const int late = S.segments() - 1 - early;
    const Segment late_sums = sum_segment(own, own_taps, late);
    const Segment early_sums = early < late ? sum_segment(own, own_taps, early) : late_sums;
    ptx::sync_block();
    late_sums.store(own + late * kSegment);
    early_sums.store(own + early * kSegment);
    ptx::sync_block();

    for (int index = warp(); index < kRows; index += S.warps()) {
      if (exists(index)) finish_row(index);
    }
    if constexpr (S.transposed) {
      ptx::sync_block();
      store_across();
    }
  }

 private:
  static constexpr int kFilters = S.filters();
  static constexpr int kSegment = DiagonalShape::kSegment;
  static constexpr int kRows = S.rows();
  static constexpr int kWarpsARow = S.warps_a_row();
  static constexpr int kColumnsALane = divide_up(S.size, 32);

  struct alignas(16) Segment {
    static HW_INLINE Segment load(const float* from) {
      return *reinterpret_cast<const Segment*>(from);
    }
    HW_INLINE void store(float* to) const { *reinterpret_cast<Segment*>(to) = *this; }

    float at[kSegment];
  };

  static HW_INLINE int warp() { return ptx::thread_index() / 32; }

  // The block's rows go through its filters in turn. `row_of` counts among all of a filter's rows.
  HW_INLINE int filter_of(int index) const { return first_filter_ + index % kFilters; }
  HW_INLINE int row_of(int index) const { return first_row_ + index / kFilters; }
  HW_INLINE bool exists(int index) const {
    return filter_of(index) < arguments_.filters &&
           row_of(index) < arguments_.items * arguments_.line_rows;
  }

  HW_INLINE float* taps(int index) const { return shared_ + index % kFilters * S.row_stride(); }
  HW_INLINE float* row(int index) const { return shared_ + (kFilters + index) * S.row_stride(); }

  // Rows that do not exist hold anything: no other row reads them, and they are not written.
  HW_INLINE void load() const {
    const auto copy = [](float* to, const float* from) {
      ptx::start_copy(reinterpret_cast<Word*>(to), reinterpret_cast<const Word*>(from));
    };
    for (int i = 4 * ptx::thread_index(); i < kRows * S.size; i += 4 * S.threads()) {
      const int index = i / S.size;
      if (!exists(index)) continue;
      const long long filter = filter_of(index);
      const long long rows_before =
          filter * arguments_.items * arguments_.line_rows + row_of(index);
      copy(row(index) + i % S.size, arguments_.lines + rows_before * S.size + i % S.size);
      if (index < kFilters)
        copy(taps(index) + i % S.size, arguments_.taps + filter * S.size + i % S.size);
    }
    ptx::finish_copies();
  }

  // The outputs of one segment of a row, from its first sample to the segment's own.
  static HW_INLINE Segment sum_segment(const float* samples, const float* taps, int segment) {
    Segment sums{};
    for (int source = 0; source < segment; ++source) {
      const Segment x = Segment::load(samples + source * kSegment);
      const Segment far = Segment::load(taps + (segment - source) * kSegment);
      const Segment near = Segment::load(taps + (segment - source - 1) * kSegment);
      HW_UNROLL
      for (int u = 0; u < kSegment; ++u) {
        HW_UNROLL
        for (int t = 0; t < kSegment; ++t) {
          sums.at[t] += (t >= u ? far.at[t - u] : near.at[kSegment + t - u]) * x.at[u];
        }
      }
    }
    const Segment x = Segment::load(samples + segment * kSegment);
    const Segment first = Segment::load(taps);
    HW_UNROLL
    for (int u = 0; u < kSegment; ++u) {
      HW_UNROLL
      for (int t = u; t < kSegment; ++t) sums.at[t] += first.at[t - u] * x.at[u];
    }
    return sums;
  }

  // Calls `visit(i, column)` for this lane's columns of a row, of those under `end`.
  template <class Visit>
  static HW_INLINE void for_columns(int end, Visit visit) {
    HW_UNROLL
    for (int i = 0; i < kColumnsALane; ++i) {
      if (const int column = 32 * i + lane(); column < end) visit(i, column);
    }
  }

  // The samples of one row in the result and in its gate.
  class Target {
   public:
    HW_INLINE Target(const DiagonalArguments& arguments, int filter, int row)
        : arguments_(arguments),
          line_(row / arguments.line_rows * arguments.filters + filter),
          first_(row % arguments.line_rows * S.size) {}

    HW_INLINE int columns() const { return lesser(S.size, arguments_.length - first_); }

    HW_INLINE float gate(int column) const {
      if (arguments_.gate == nullptr) return 1;
      return load_scalar<S.result>(arguments_.gate, at(arguments_.gate_strides, column));
    }

    HW_INLINE void store(int column, float value) const {
      store_scalar<S.result>(arguments_.result, at(arguments_.result_strides, column), value);
    }

   private:
    HW_INLINE long long at(const DiagonalStrides& strides, int column) const {
      return line_ / arguments_.channels * strides.item +
             line_ % arguments_.channels * strides.channel + (first_ + column) * strides.sample;
    }

    const DiagonalArguments& arguments_;
    int line_;
    int first_;
  };

  HW_INLINE void finish_row(int index) const {
    const int item = row_of(index) / arguments_.line_rows;
    const int place = row_of(index) % arguments_.line_rows;
    const Target target(arguments_, filter_of(index), row_of(index));

    float gates[kColumnsALane] = {};
    float values[kColumnsALane] = {};
    for_columns(target.columns(), [&](int i, int column) {
      if constexpr (!S.transposed) gates[i] = target.gate(column);
      values[i] = row(index)[column];
    });
    for (int l = 0; l < arguments_.level_count; ++l) {
      const auto [parts, size_log, step_log] = arguments_.levels[l];
      const int source = place - (1 << size_log);
      const int within = source & ((1 << step_log) - 1);
      if (source < 0 || within >> size_log != 0) continue;
      const long long square = (item * arguments_.line_rows + source) >> step_log;
      const float* const part =
          parts +
          (((square * arguments_.filters + filter_of(index)) << size_log) + within) * S.size;
      for_columns(S.size, [&](int i, int column) { values[i] += part[column]; });
    }
    for_columns(target.columns(), [&](int i, int column) {
      if constexpr (S.transposed) {
        row(index)[column] = values[i];
      } else {
        target.store(column, values[i] * gates[i]);
      }
    });
  }

  // Neighbouring lanes write neighbouring channels.
  HW_INLINE void store_across() const {
    constexpr int kStep = S.threads() / kFilters;
    constexpr int kEach = divide_up(S.size, kStep);
    const int first = ptx::thread_index() / kFilters;
    for (int index = ptx::thread_index() % kFilters; index < kRows && exists(index);
         index += kFilters) {
      const Target target(arguments_, filter_of(index), row_of(index));
      float gates[kEach] = {};
      HW_UNROLL
      for (int i = 0; i < kEach; ++i) {
        if (first + i * kStep < target.columns()) gates[i] = target.gate(first + i * kStep);
      }
      HW_UNROLL
      for (int i = 0; i < kEach; ++i) {
        if (const int column = first + i * kStep; column < target.columns())
          target.store(column, row(index)[column] * gates[i]);
      }
    }
  }

  const DiagonalArguments& arguments_;
  // Blocks that run together write neighbouring memory.
  const int inner_ = S.transposed ? arguments_.filter_groups(S) : arguments_.row_groups(S);
  const int first_filter_ =
      (S.transposed ? ptx::block_index() % inner_ : ptx::block_index() / inner_) * kFilters;
  const int first_row_ =
      (S.transposed ? ptx::block_index() / inner_ : ptx::block_index() % inner_) *
      (kRows / kFilters);
  float* const shared_ = reinterpret_cast<float*>(ptx::shared_memory());
};

}  // namespace halfwave
