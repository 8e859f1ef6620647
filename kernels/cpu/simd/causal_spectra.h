// The transforms of a level's chunks: see core/causal/level.h. Each lane of a vector has a chunk.
#pragma once

#include "kernels/cpu/simd/lines.h"

namespace halfwave::cpu::HALFWAVE_SET {

// Of one line, as [frequencies][real, imaginary][slots], with a vector of zeros before the slots.
template <class Real>
class SlotSpectra {
 public:
  static constexpr int kWidth = sizeof(Vector) / sizeof(Real);

  SlotSpectra(int size, int slots)
      : records(round_up(slots, kWidth)), pitch_(round_up(slots, kWidth) + 2 * kWidth) {
    first_ = values_.with_room(2 * pitch_ * size) + kWidth;
  }

  [[nodiscard]] Real* re(int frequency) const { return first_ + 2 * pitch_ * frequency; }
  [[nodiscard]] Real* im(int frequency) const { return re(frequency) + pitch_; }

  std::vector<causal::ChunkRecord<Real>> records;

 private:
  int64_t pitch_;
  Buffer<Real> values_;
  Real* first_;
};

// Lines hold `Sample`s, and the transforms are in `Real`.
template <class Real, class Sample>
class ChunkTransforms {
 public:
  using Run = RunOf<Real>;
  static constexpr int kWidth = sizeof(Run) / sizeof(Real);

  explicit ChunkTransforms(const causal::Level& level)
      : level_(level), size_(level.size()), roots_(tree_of_roots(level.past.log_size)) {
    points_ = reinterpret_cast<Point*>(memory_.with_room(int64_t{2} * kWidth * size_));
    chunks_.with_room(int64_t{kWidth} * pitch());
  }

  // Fills every slot of `spectra`, from the factor's first on.
  void forward(bool of_filter, int item, int channel, SlotSpectra<Real>& spectra) {
    for (int first = 0; first < std::ssize(spectra.records); first += kWidth) {
      read(of_filter, item, channel, first, spectra.records.data() + first);
      transform<false>(points_, size_, 1);
      if (level_.narrowing.top > 0) narrow();
      Real* to = spectra.re(0) + first;
      const int64_t pitch = spectra.im(0) - spectra.re(0);
      for (const Point& point : std::span(points_, size_)) {
        store_run(to, point.re);
        store_run(to + pitch, point.im);
        to += 2 * pitch;
      }
    }
  }

  // Of a vector of slots. `sums` has them afterwards, settled as by Doubt.
  void inverse(const SlotSpectra<Real>& spectra, int first, Run noise, Run integers) {
    for (int i = 0; i < size_; ++i) {
      points_[i].re = load_run(spectra.re(i) + first);
      points_[i].im = load_run(spectra.im(i) + first);
    }
    if (level_.narrowing.top > 0) narrow();
    transform<true>(points_, size_, 1);
    for (int start = 0; start < size_; start += kWidth) {
      Run square[kWidth];
      HW_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        const Run sum = points_[start + i].re * causal::Level::kHeadroom;
        constexpr Real kRounder = causal::Doubt<Real>::kRounder;
        const Run nearest = integers != 0 ? sum + kRounder - kRounder : 0;
        square[i] = magnitudes(sum - nearest) < noise ? nearest : sum;
      }
      transpose(square);
      HW_UNROLL
      for (int lane = 0; lane < kWidth; ++lane) {
        const auto narrow = __builtin_convertvector(square[lane], Samples);
        std::memcpy(sums(lane) + start, &narrow, sizeof(narrow));
      }
    }
  }

  [[nodiscard]] Sample* sums(int lane) const { return chunks_.data() + lane * pitch(); }

 private:
  using Samples = typename VectorOf<Sample, kWidth>::Type;
  static constexpr int kSide = sizeof(Vector) / sizeof(Sample);

  struct Point {
    Run re;
    Run im;
  };

  [[nodiscard]] int64_t pitch() const { return size_ + 3 * kLanes; }

  // A filter's chunk has the one before it too. That wraps round, and so changes its sign.
  void read(bool of_filter, int item, int channel, int first, causal::ChunkRecord<Real>* records) {
    const causal::Factor& factor = of_filter ? level_.filter : level_.source;
    const bool of_taps = of_filter && !level_.gradient;
    const auto line = [&](const causal::Lines& lines) {
      return StridedLine(lines, item, channel, factor.element, factor.stride);
    };
    std::array<bool, kWidth> fractions{}, zeros{};
    for (int half = 0; half < (of_filter ? 2 : 1); ++half) {
      for (int lane = 0; lane < kWidth; ++lane) {
        const int slot = factor.first_slot + first + lane;
        const auto [own, sequence] =
            factor.has(slot) ? level_.chunk(of_filter, slot) : causal::Piece();
        const int start = own - half * size_;
        Sample* const chunk = sums(lane);
        read_padded(line(factor.lines.values), line(factor.lines.gate), {start, start + size_},
                    sequence, chunk, gates_);
        records[lane].lost = of_filter || level_.gradient ? -1 : take_out_lost(chunk, start);
        if (of_taps && start == 0) std::fill_n(chunk, size_, 0);  // The taps before the level's.
        if (!of_taps || start == 0) continue;
        const Sample* const end = chunk + std::clamp(sequence.end - start, 0, size_);
        fractions[lane] |= std::any_of<const Sample*>(chunk, end, is_fraction<Sample>);
        zeros[lane] |=
            level_.repairs && level_.may_mask && std::find<const Sample*>(chunk, end, 0) != end;
      }
      take_half(half, half == 1 ? -1 : of_filter ? 1 : level_.source_scale());
    }
    const Run norms = lane_norms();
    for (int lane = 0; lane < kWidth; ++lane) {
      const bool direct = of_taps && level_.repairs && (!fractions[lane] || zeros[lane]);
      records[lane].integers = !fractions[lane];
      records[lane].norm = direct && norms[lane] != 0 ? causal::kInfinity<Real> : norms[lane];
    }
  }

  int take_out_lost(Sample* chunk, int start) const {
    RunOf<Sample> zeros{};
    for (int i = 0; i < size_; i += kSide) zeros += load_run(chunk + i) * 0;
    int lost = -1;
    for (int i = all_lanes(zeros == 0) ? size_ : 0; i < size_; ++i) {
      if (is_finite(chunk[i])) continue;
      chunk[i] = 0;
      lost = start + i;
    }
    return lost;
  }

  void take_half(int half, Real scale) {
    for (int start = 0; start < size_; start += kWidth) {
      Run square[kWidth];
      HW_UNROLL
      for (int lane = 0; lane < kWidth; ++lane) {
        Samples narrow;
        std::memcpy(&narrow, sums(lane) + start, sizeof(narrow));
        square[lane] = __builtin_convertvector(narrow, Run) * scale;
      }
      transpose(square);
      HW_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        points_[start + i].im = half == 0 ? Run{} : square[i];
        if (half == 0) points_[start + i].re = square[i];
      }
    }
  }

  [[nodiscard]] Run lane_peaks() const {
    Run re{}, im{};
    for (int i = 0; i < size_; ++i) {
      re = re < magnitudes(points_[i].re) ? magnitudes(points_[i].re) : re;
      im = im < magnitudes(points_[i].im) ? magnitudes(points_[i].im) : im;
    }
    return re < im ? im : re;
  }

  // In the peak's units the squares cannot overflow. Nor can those of floats, as doubles.
  [[nodiscard]] Run lane_norms() const {
    const Run peaks = std::is_same_v<Real, Sample> ? lane_peaks() : Run{} + 1;
    constexpr Real kLeast = std::numeric_limits<Real>::min();
    Run units = peaks < kLeast ? kLeast : peaks;
    const Run scales = 1 / units;
    Run re{}, im{};
    for (int i = 0; i < size_; ++i) {
      re += points_[i].re * scales * (points_[i].re * scales);
      im += points_[i].im * scales * (points_[i].im * scales);
    }
    for (int lane = 0; lane < kWidth; ++lane) units[lane] *= std::sqrt(re[lane] + im[lane]);
    return units;
  }

  void narrow() {
    const Run peaks = lane_peaks();
    Real* const parts = memory_.data();
    for (int lane = 0; lane < kWidth; ++lane) {
      const double scale = level_.narrowing.scale_for(peaks[lane]);
      for (int64_t i = lane; i < int64_t{2} * kWidth * size_; i += kWidth)
        parts[i] = static_cast<Real>(level_.narrowing.rounding(parts[i] * scale) * (1 / scale));
    }
  }

  // The root at an odd node is its sibling's times i.
  template <bool Inverse, bool Odd = false>
  static HW_INLINE void butterfly(Point& a, Point& b, std::complex<double> root) {
    const auto re = static_cast<Real>(Odd ? -root.imag() : root.real());
    const auto im = static_cast<Real>(Odd ? root.real() : root.imag());
    const Point other = Inverse ? Point{a.re - b.re, a.im - b.im}
                                : Point{b.re * re - b.im * im, b.im * re + b.re * im};
    const Point first =
        Inverse ? Point{a.re + b.re, a.im + b.im} : Point{a.re + other.re, a.im + other.im};
    b.re = Inverse ? other.re * re + other.im * im : a.re - other.re;
    b.im = Inverse ? other.im * re - other.re * im : a.im - other.im;
    a.re = first.re;
    a.im = first.im;
  }

  // Depth first, so that all but the top of the tree works in the cache. The inverse gives the
  // points times their number.
  template <bool Inverse>
  void transform(Point* z, int count, int node) const {
    const int branches = std::countr_zero<unsigned>(count) % 2 == 1 ? 2 : 4;
    const int part = count / branches;
    const auto descend = [&] {
      for (int i = 0; i < branches && part > 1; ++i)
        transform<Inverse>(z + i * part, part, branches * node + i);
    };
    if (Inverse) descend();
    const std::complex<double> root = (*roots_)[node];
    if (branches == 2) {
      for (int i = 0; i < part; ++i) butterfly<Inverse>(z[i], z[i + part], root);
    } else {
      const std::complex<double> below = (*roots_)[2 * node];
      for (int i = 0; i < part; ++i) {
        Point four[4];
        HW_UNROLL
        for (int j = 0; j < 4; ++j) four[j] = {z[i + j * part].re, z[i + j * part].im};
        HW_UNROLL
        for (int step = 0; step < 2; ++step) {
          if (step == (Inverse ? 1 : 0)) {
            butterfly<Inverse>(four[0], four[2], root);
            butterfly<Inverse>(four[1], four[3], root);
          } else {
            butterfly<Inverse>(four[0], four[1], below);
            butterfly<Inverse, true>(four[2], four[3], below);
          }
        }
        HW_UNROLL
        for (int j = 0; j < 4; ++j) {
          z[i + j * part].re = four[j].re;
          z[i + j * part].im = four[j].im;
        }
      }
    }
    if (!Inverse) descend();
  }

  const causal::Level& level_;
  int size_;
  std::shared_ptr<const std::vector<std::complex<double>>> roots_;
  Buffer<Real> memory_;
  Point* points_;
  Buffer<Sample> chunks_;  // One for each lane.
  Buffer<Sample> gates_;
};

}  // namespace halfwave::cpu::HALFWAVE_SET
