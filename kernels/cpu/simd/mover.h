// Moving windows between their tensors and the rows of a transform, with a lane for each.
#pragma once

#include "kernels/cpu/simd/rows.h"

namespace halfwave::cpu::HALFWAVE_SET {

class Mover {
 public:
  Mover(const TileMap& map, Arena& arena)
      : tile_(map.tile),
        staging_(reinterpret_cast<float*>(arena.take(tile_.staging))),
        pitch_(tile_.row_block + kLanes),
        root_points_(std::sqrt(2 / map.normaliser)) {}

  // Whether some window's peak was out of range, or not finite.
  [[nodiscard]] bool saw_extremes() const { return saw_extremes_; }

  // Ends the reading of a bundle's windows, or of the one that lies along the lanes.
  void finish_reading(const Bundle& bundle, bool along_lanes) {
    constexpr int32_t kLowest = (127 + kLowestPeakExponent) << 23;
    constexpr int32_t kHighest = (127 + kHighestPeakExponent) << 23;
    for (const int32_t peak : peaks_)
      saw_extremes_ |= peak >= kHighest || (peak > 0 && peak < kLowest);
    if (along_lanes) {
      peaks_[0] = std::ranges::max(peaks_);
      squares_[0] = std::reduce(squares_.begin(), squares_.end());
    }
    for (int i = 0; i < kLanes && bundle.operand.norms.norms != nullptr; ++i) {
      if (bundle.lanes[i].norms == nullptr) continue;
      const auto peak = as<float>(peaks_[i]);
      // Squares that may have underflowed count as the peak's.
      const float l2 = peak < 0x1p-55F ? peak * root_points_ : std::sqrt(squares_[i]);
      const float unscale = 1 / bundle.scale[i];
      const float finish = 1 / bundle.rescale[i];
      *bundle.lanes[i].norms = {l2 * unscale * finish, peak * unscale * finish};
    }
    peaks_ = {};
    squares_ = {};
  }

  // From the sums of the squares of the spectra that a bundle is to be written from.
  void note_products(const Bundle& bundle, Vector squares, bool along_lanes) const {
    for (int i = 1; i < kLanes && along_lanes; ++i) squares[0] += squares[i];
    const float lost = 0x1p-126F * root_points_ * root_points_;  // To underflow, at most.
    for (int i = 0; i < kLanes; ++i) {
      if (bundle.lanes[i].norms == nullptr) continue;
      bundle.lanes[i].norms->l2 =
          std::sqrt(squares[i] / 2 + lost) * root_points_ * bundle.scale[i] * bundle.rescale[i];
    }
  }

  void read(const Bundle& bundle, const RowBlock& row_block, Complex* rows) {
    Vector* slots = &rows->re;
    for (int64_t i = 0; i < row_block.rows; ++i) {
      for (const int32_t slot : bundle.windows.zero_slots) {
        slots[2 * i * tile_.row_pitch + slot] = Vector{};
      }
    }
    with_element(bundle.operand.element, [&]<Scalar E>() {
      if (bundle.has_pixels()) return read_pixels<E>(bundle, row_block, slots);
      const int64_t count = row_block.rows * bundle.windows.axes[2].window.count;
      const LaneRowBlock<E> each(bundle, 0, row_block);
      if (bundle.alike == kLanes && each.has_long_runs()) {
        int64_t done = 0;
        const auto clear_up_to = [&](int64_t end) {
          for (; done < end; ++done) slots[bundle.windows.slots[done]] = Vector{};
        };
        each.for_each_run([&](int64_t first, std::byte* data, int64_t length) {
          clear_up_to(first);
          read_runs<E>(bundle, {data, bundle.pitch, first, length}, slots);
          done += length;
        });
        return clear_up_to(count);
      }
      for (int i = 0; i < kLanes; ++i)
        LaneRowBlock<E>(bundle, i, row_block).read(staging_ + i * pitch_);
      read_runs<Scalar::kFp32>(bundle, staged(count), slots);
    });
  }

  void write(const Bundle& bundle, const RowBlock& row_block, const Complex* rows) {
    with_element(bundle.operand.element, [&]<Scalar E>() {
      if (bundle.has_pixels()) return write_pixels<E>(bundle, row_block, &rows->re);
      const LaneRowBlock<E> each(bundle, 0, row_block);
      if (bundle.alike == kLanes && each.has_long_runs()) {
        return each.for_each_run([&](int64_t first, std::byte* data, int64_t length) {
          write_runs<E>(bundle, &rows->re, {data, bundle.pitch, first, length});
        });
      }
      write_runs<Scalar::kFp32>(bundle, &rows->re,
                                staged(row_block.rows * bundle.windows.axes[2].window.count));
      for (int i = 0; i < kLanes; ++i)
        LaneRowBlock<E>(bundle, i, row_block).write(staging_ + i * pitch_);
    });
  }

  // The first lane's window, with neighbouring samples in a vector.
  void read_line(const Bundle& bundle, Complex* line) {
    const auto [first, step, count] = bundle.windows.axes[2].placement;
    with_element(bundle.operand.element, [&]<Scalar E>() {
      const LaneRowBlock<E> lane(bundle, 0, {0, 0, 1});
      if (step == 1 && lane.has_long_runs()) {
        return lane.for_each_run([&](int64_t start, std::byte* data, int64_t length) {
          read_along<E>(bundle, {data, 0, first + start, length}, line);
        });
      }
      lane.read(staging_);
      const int64_t extent = (count - 1) * step + 1;
      clear_run(staging_ + count, extent - count);
      for (int64_t i = count - 1; step > 1 && i > 0; --i) {
        staging_[i * step] = std::exchange(staging_[i], 0.0F);
      }
      read_along<Scalar::kFp32>(bundle, {staged(0).data, 0, first, extent}, line);
    });
  }

  void write_line(const Bundle& bundle, const Complex* line) {
    const auto [first, step, count] = bundle.windows.axes[2].placement;
    with_element(bundle.operand.element, [&]<Scalar E>() {
      const LaneRowBlock<E> lane(bundle, 0, {0, 0, 1});
      if (step == 1 && lane.has_long_runs()) {
        return lane.for_each_run([&](int64_t start, std::byte* data, int64_t length) {
          write_along<E>(bundle, line, {data, 0, first + start, length});
        });
      }
      write_along<Scalar::kFp32>(bundle, line, {staged(0).data, 0, first, (count - 1) * step + 1});
      for (int64_t i = 1; step > 1 && i < count; ++i) staging_[i] = staging_[i * step];
      lane.write(staging_);
    });
  }

 private:
  // A run of a row block's samples for each lane: in the tensor where the lanes are alike, and
  // otherwise in a copy. Only the copy's may be shorter than a vector.
  struct Runs {
    std::byte* data;
    int64_t pitch;  // In elements.
    int64_t first;
    int64_t count;
  };

  [[nodiscard]] Runs staged(int64_t count) const {
    return {reinterpret_cast<std::byte*>(staging_), pitch_, 0, count};
  }

  struct Tally {
    Bits peaks{};
    Vector squares{};
  };

  // As integers, magnitudes keep their order, and a NaN is the largest.
  static HW_INLINE Vector noted(Vector values, Tally& tally) {
    const Bits sizes = as<Bits>(values) & 0x7fffffff;
    tally.peaks = sizes > tally.peaks ? sizes : tally.peaks;
    tally.squares += values * values;
    return values;
  }

  static HW_INLINE void join(Tally& tally, const Tally& other) {
    tally.peaks = other.peaks > tally.peaks ? other.peaks : tally.peaks;
    tally.squares += other.squares;
  }

  HW_INLINE void keep(Tally tally) {
    join(tally, {as<Bits>(peaks_), as<Vector>(squares_)});
    std::memcpy(peaks_.data(), &tally.peaks, sizeof(tally.peaks));
    store(squares_.data(), tally.squares);
  }

  // Both transpose squares of samples, of which the last overlaps the one before.
  template <Scalar E>
  HW_INLINE void read_runs(const Bundle& bundle, Runs runs, Vector* to) {
    const Vector scale = load(bundle.scale.data());
    const Vector rescale = load(bundle.rescale.data());
    const int32_t* slots = bundle.windows.slots.data() + runs.first;
    const int64_t last = std::max<int64_t>(runs.count - kLanes, 0);
    Tally tally;
    for (int64_t done = 0; done < runs.count; done += kLanes) {
      const int64_t start = std::min(done, last);
      Vector square[kLanes];
      HW_UNROLL
      for (int i = 0; i < kLanes; ++i)
        square[i] = load_some<E>(runs.data + (i * runs.pitch + start) * scalar_bytes(E), kLanes);
      transpose(square);
      const bool is_whole = done + kLanes <= runs.count;
      HW_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (is_whole || (start + i >= done && start + i < runs.count))
          to[slots[start + i]] = noted(square[i] * scale * rescale, tally);
      }
    }
    keep(tally);
  }

  template <Scalar E>
  static HW_INLINE void write_runs(const Bundle& bundle, const Vector* from, Runs runs) {
    const Vector scale = load(bundle.scale.data());
    const Vector rescale = load(bundle.rescale.data());
    const Vector bias = load(bundle.bias.data());
    const int32_t* slots = bundle.windows.slots.data() + runs.first;
    const int64_t last = std::max<int64_t>(runs.count - kLanes, 0);
    for (int64_t done = 0; done < runs.count; done += kLanes) {
      const int64_t start = std::min(done, last);
      Vector square[kLanes];
      HW_UNROLL
      for (int i = 0; i < kLanes; ++i)
        square[i] = from[slots[std::min(start + i, runs.count - 1)]] * scale * rescale + bias;
      transpose(square);
      HW_UNROLL
      for (int i = 0; i < kLanes; ++i)
        store_some<E>(runs.data + (i * runs.pitch + start) * scalar_bytes(E), square[i], kLanes);
    }
  }

  // A line's first half is its points' real parts. Here a run's `first` is a position on the line.
  template <Scalar E>
  void read_along(const Bundle& bundle, Runs run, Complex* line) {
    const float scale = bundle.scale[0];
    const float rescale = bundle.rescale[0];
    const auto samples = [&](int64_t at) {
      if (at >= run.count || at <= -kLanes) return Vector{};
      if (at >= 0) return load_some<E>(run.data + at * scalar_bytes(E), run.count - at);
      float shifted[2 * kLanes] = {};
      store(shifted - at, load_some<E>(run.data, run.count));
      return load(shifted);
    };
    const int64_t half = tile_.lengths[2];
    Tally of_re, of_im;
    for (int64_t i = 0; i < half; ++i) {
      line[i].re = noted(samples(i * kLanes - run.first) * scale * rescale, of_re);
      line[i].im = noted(samples((half + i) * kLanes - run.first) * scale * rescale, of_im);
    }
    join(of_re, of_im);
    keep(of_re);
  }

  template <Scalar E>
  void write_along(const Bundle& bundle, const Complex* line, Runs run) const {
    const float scale = bundle.scale[0];
    const float rescale = bundle.rescale[0];
    const float bias = bundle.bias[0];
    const int64_t half = tile_.lengths[2];
    for (int64_t at = -(run.first % kLanes); at < run.count; at += kLanes) {
      const int64_t i = (run.first + at) / kLanes;
      const Vector values = (i < half ? line[i].re : line[i - half].im) * scale * rescale + bias;
      if (at >= 0) {
        store_some<E>(run.data + at * scalar_bytes(E), values, run.count - at);
      } else {
        float shifted[2 * kLanes] = {};
        store(shifted, values);
        store_some<E>(run.data, load(shifted - at), std::min(run.count, kLanes + at));
      }
    }
  }

  // In a channels-last tensor, a pixel is a vector already.
  template <Scalar E>
  void read_pixels(const Bundle& bundle, const RowBlock& row_block, Vector* to) {
    const LaneRowBlock<E> lane(bundle, 0, row_block);
    const Vector scale = load(bundle.scale.data());
    const Vector rescale = load(bundle.rescale.data());
    const int32_t* slot = bundle.windows.slots.data();
    const int64_t width = bundle.windows.axes[2].window.count;
    Tally tally;
    for (int64_t i = 0; i < row_block.rows; ++i) {
      std::byte* row = lane.row(i);
      for (int64_t j = 0; j < width; ++j) {
        const std::byte* pixel = lane.sample(row, j);
        to[*slot++] = pixel == nullptr
                          ? Vector{}
                          : noted(load_some<E>(pixel, bundle.alike) * scale * rescale, tally);
      }
    }
    keep(tally);
  }

  template <Scalar E>
  void write_pixels(const Bundle& bundle, const RowBlock& row_block, const Vector* from) {
    const LaneRowBlock<E> lane(bundle, 0, row_block);
    const Vector scale = load(bundle.scale.data());
    const Vector rescale = load(bundle.rescale.data());
    const Vector bias = load(bundle.bias.data());
    const int32_t* slot = bundle.windows.slots.data();
    const int64_t width = bundle.windows.axes[2].window.count;
    for (int64_t i = 0; i < row_block.rows; ++i) {
      std::byte* row = lane.row(i);
      for (int64_t j = 0; j < width; ++j, ++slot) {
        if (std::byte* pixel = lane.sample(row, j)) {
          store_some<E>(pixel, from[*slot] * scale * rescale + bias, bundle.alike);
        }
      }
    }
  }

  const CpuTile& tile_;
  float* staging_;
  int64_t pitch_;
  float root_points_;
  std::array<int32_t, kLanes> peaks_{};
  std::array<float, kLanes> squares_{};
  bool saw_extremes_ = false;
};

}  // namespace halfwave::cpu::HALFWAVE_SET
