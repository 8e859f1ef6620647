// The last step of a strictly causal convolution: sums each row's triangle directly, adds what the
// squares gave, applies the gate and rounds.
//
// It uses fp32 multiply-adds and no tensor core, so that an output never meets a later sample, not
// even times zero.
#pragma once

#include "kernels/cuda/device/plane_io.cuh"
#include "kernels/plan/diagonal_shape.h"

namespace halfwave {

template <int Size, Scalar Result>
class Diagonal {
 public:
  HW_INLINE explicit Diagonal(const DiagonalArguments& arguments)
      : arguments_(arguments),
        filter_(ptx::block_index() / arguments.blocks_a_filter(shape())),
        first_row_(ptx::block_index() % arguments.blocks_a_filter(shape()) * kRows),
        row_count_(lesser(kRows, arguments.items * arguments.line_rows - first_row_)),
        taps_(reinterpret_cast<float*>(ptx::shared_memory())) {}

  HW_INLINE void run() const {
    load();
    ptx::sync_block();

    float* const own = row(warp() / kWarpsARow * 32 + lane());
    const int early = warp() % kWarpsARow;
    const int late = shape().strips() - 1 - early;
    const Strip late_sums = sum_strip(own, late);
    const Strip early_sums = early < late ? sum_strip(own, early) : late_sums;
    ptx::sync_block();
    late_sums.store(own + late * kStrip);
    early_sums.store(own + early * kStrip);
    ptx::sync_block();

    for (int index = warp(); index < row_count_; index += shape().warps()) finish_row(index);
  }

 private:
  static constexpr DiagonalShape shape() { return {Size, Result}; }
  static constexpr int kStrip = DiagonalShape::kStrip;
  static constexpr int kRows = shape().rows();
  static constexpr int kWarpsARow = shape().warps_a_row();
  static constexpr int kColumnsALane = divide_up(Size, 32);

  struct alignas(16) Strip {
    static HW_INLINE Strip load(const float* from) { return *reinterpret_cast<const Strip*>(from); }
    HW_INLINE void store(float* to) const { *reinterpret_cast<Strip*>(to) = *this; }

    float at[kStrip];
  };

  static HW_INLINE int warp() { return ptx::thread_index() / 32; }
  HW_INLINE float* row(int index) const { return taps_ + Size + index * shape().row_stride(); }

  HW_INLINE void load() const {
    const auto copy = [](float* to, const float* from) {
      ptx::start_copy(reinterpret_cast<Word*>(to), reinterpret_cast<const Word*>(from));
    };
    const int first = 4 * ptx::thread_index();
    if (first < Size) copy(taps_ + first, arguments_.taps + 1LL * filter_ * Size + first);
    const long long rows_before = 1LL * filter_ * arguments_.items * arguments_.line_rows;
    const float* const samples = arguments_.lines + (rows_before + first_row_) * Size;
    // Rows past the last hold anything: no other row reads them, and they are not written.
    for (int i = first; i < row_count_ * Size; i += 4 * shape().threads()) {
      copy(row(i / Size) + i % Size, samples + i);
    }
    ptx::finish_copies();
  }

  // The outputs of one strip of a row, from its first sample to the strip's own.
  HW_INLINE Strip sum_strip(const float* samples, int strip) const {
    Strip sums{};
    for (int source = 0; source < strip; ++source) {
      const Strip x = Strip::load(samples + source * kStrip);
      const Strip far = Strip::load(taps_ + (strip - source) * kStrip);
      const Strip near = Strip::load(taps_ + (strip - source - 1) * kStrip);
      HW_UNROLL
      for (int u = 0; u < kStrip; ++u) {
        HW_UNROLL
        for (int t = 0; t < kStrip; ++t) {
          sums.at[t] += (t >= u ? far.at[t - u] : near.at[kStrip + t - u]) * x.at[u];
        }
      }
    }
    const Strip x = Strip::load(samples + strip * kStrip);
    const Strip first = Strip::load(taps_);
    HW_UNROLL
    for (int u = 0; u < kStrip; ++u) {
      HW_UNROLL
      for (int t = u; t < kStrip; ++t) sums.at[t] += first.at[t - u] * x.at[u];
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

  HW_INLINE void finish_row(int index) const {
    const int item = (first_row_ + index) / arguments_.line_rows;
    const int place = (first_row_ + index) % arguments_.line_rows;
    const int columns = lesser(Size, arguments_.length - place * Size);
    const long long start =
        (1LL * item * arguments_.filters + filter_) * arguments_.length + place * Size;

    float gates[kColumnsALane] = {};
    float values[kColumnsALane] = {};
    for_columns(columns, [&](int i, int column) {
      gates[i] = arguments_.gate ? load_scalar<Result>(arguments_.gate, start + column) : 1;
      values[i] = row(index)[column];
    });
    for (int l = 0; l < arguments_.level_count; ++l) {
      const auto [parts, size_log, step_log] = arguments_.levels[l];
      const int source = place - (1 << size_log);
      const int within = source & ((1 << step_log) - 1);
      if (source < 0 || within >> size_log != 0) continue;
      const long long square = (item * arguments_.line_rows + source) >> step_log;
      const float* const part =
          parts + (((square * arguments_.filters + filter_) << size_log) + within) * Size;
      for_columns(Size, [&](int i, int column) { values[i] += part[column]; });
    }
    for_columns(columns, [&](int i, int column) {
      store_scalar<Result>(arguments_.result, start + column, values[i] * gates[i]);
    });
  }

  const DiagonalArguments& arguments_;
  int filter_;
  int first_row_;  // Among all the rows of this filter's lines.
  int row_count_;
  float* taps_;  // In shared memory, before the rows.
};

}  // namespace halfwave
