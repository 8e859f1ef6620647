// The 2-D real transform of a plane as four matrix products, cut into strips of 16 frequencies
// across. A strip's spectrum depends on the whole plane but on no other strip, so each warp owns
// some strips, and warps meet only at the plane's two ends.
//
//   analysis    half = across x^T     spectrum = half down^T
//   synthesis   half = up spectrum^T  y = half back^T
//
// A strip has the real parts of 8 frequencies above their imaginary parts, and `down` has real and
// imaginary parts in turn. So a lane's four sums are one bicomplex number a + bj + ci + dij.
#pragma once

#include "kernels/cuda/device/tile.cuh"

namespace halfwave {

struct SideTables {
  const Word* across;  // Strips [period across, columns]
  const Word* down;    // Bands [period down, rows]
  const Word* up;      // Strips [rows, period down]
  const Word* back;    // Bands [columns, period across]
};

// Those that a pass does not use are null. The taps' are split; the rest hold operands.
struct PlaneTables {
  SideTables source;
  SideTables result;
  SideTables taps;
};

// Of both imaginary units, which mirrors a plane on both axes.
HW_INLINE Sums conjugate(const Sums& z) { return {{z.at[0], -z.at[1], -z.at[2], z.at[3]}}; }

HW_INLINE Sums times(const Sums& z, float factor) {
  return {{z.at[0] * factor, z.at[1] * factor, z.at[2] * factor, z.at[3] * factor}};
}

// x y + z. Adding -0 changes nothing, so the compiler drops the default.
HW_INLINE Sums multiply_add(const Sums& x, const Sums& y, const Sums& z = {{-0.F, -0.F, -0.F, -0.F}}) {
  const auto& [a, b, c, d] = x.at;
  const auto& [p, q, r, s] = y.at;
  return {{z.at[0] + a * p - b * q - c * r + d * s, z.at[1] + a * q + b * p - c * s - d * r,
           z.at[2] + a * r + c * p - b * s - d * q, z.at[3] + a * s + d * p + b * r + c * q}};
}

// A warp's part of a spectrum, in fp32.
template <int Strips, int PeriodDown>
struct Spectrum {
  static constexpr int kBands = PeriodDown / 8;

  Sums at[Strips][kBands];

  template <class Visit>
  HW_INLINE void for_each(Visit visit) {
    HW_UNROLL
    for (int i = 0; i < Strips * kBands; ++i) visit(at[i / kBands][i % kBands], i);
  }

  HW_INLINE void scale(float factor) {
    for_each([&](Sums& z, int /*index*/) { z = times(z, factor); });
  }

  // No less than the gain of multiplying by any of this lane's numbers.
  HW_INLINE float peak() {
    float largest = 0;
    for_each([&](const Sums& z, int /*index*/) {
      const auto size = [&](int i) { return ptx::magnitude(z.at[i]); };
      largest = ptx::max_magnitude(largest, size(0) + size(1) + size(2) + size(3));
    });
    return largest;
  }
};

// A plane transformed across, for a warp's strips.
template <Scalar S, int Strips, int Rows>
class HalfSpectrum {
 public:
  template <class Across, class Plane>
  HW_INLINE HalfSpectrum(const Across& across, const Plane& plane) {
    HW_UNROLL
    for (int band = 0; band < Rows / 8; ++band) {
      const auto samples = plane.get(band);
      HW_UNROLL
      for (int strip = 0; strip < Strips; ++strip) {
        strips_[strip].set_pair(band, multiply(across.get(strip), samples));
      }
    }
  }

  // The spectrum at one band of the `down` table.
  HW_INLINE Sums finish(int strip, const Band<S, Rows>& down) const {
    return multiply(strips_[strip], down);
  }

 private:
  Strip<S, Rows> strips_[Strips];
};

// A warp's strips of a spectrum, rounded for synthesis.
template <Scalar S, int Strips, int PeriodDown, int PeriodAcross, int Rows>
class Synthesis {
 public:
  static constexpr int kRowStrips = divide_up(Rows, 16);
  static constexpr int kAllStrips = PeriodAcross / 16;

  // The plane synthesised down but not yet across, in 16x16 pieces.
  using Half = Shelf<Strip<S, 16>, kRowStrips * kAllStrips, Strips == kAllStrips>;

  HW_INLINE void set(int strip, int band, const Sums& z) {
    real_[strip].set(band, z.at[0], z.at[1]);
    imaginary_[strip].set(band, z.at[2], z.at[3]);
  }

  template <class Up>
  HW_INLINE void start(const Up& up, int first_strip, Half& half) const {
    HW_UNROLL
    for (int rows = 0; rows < kRowStrips; ++rows) {
      const Strip<S, PeriodDown> table = up.get(rows);
      HW_UNROLL
      for (int strip = 0; strip < Strips; ++strip) {
        Strip<S, 16> piece;
        piece.set_pair(0, multiply(table, real_[strip]));
        piece.set_pair(1, multiply(table, imaginary_[strip]));
        half.put(rows * kAllStrips + first_strip + strip, piece);
      }
    }
  }

  // Once every warp has started, each finishes some rows: `write(band, samples)` gets them as
  // `convert` left them in a `Result`.
  template <class Result, class Back, class Convert, class Write>
  static HW_INLINE void finish(const Half& half, const Back& back, int member, Convert convert,
                               Write write) {
    HW_UNROLL
    for (int first = 0; first < kRowStrips; first += kAllStrips / Strips) {
      const int rows = first + member;
      if (rows >= kRowStrips) break;
      Strip<S, PeriodAcross> strip;
      HW_UNROLL
      for (int i = 0; i < kAllStrips; ++i) strip.insert(4 * i, half.get(rows * kAllStrips + i));
      Result upper, lower;
      HW_UNROLL
      for (int block = 0; block < Result::kBlocks; ++block) {
        const Sums y = multiply(strip, back.get(block));
        upper.set(block, convert(y.at[0]), convert(y.at[1]));
        lower.set(block, convert(y.at[2]), convert(y.at[3]));
      }
      write(2 * rows, upper);
      if (2 * rows + 1 < Rows / 8) write(2 * rows + 1, lower);
    }
  }

 private:
  Band<S, PeriodDown> real_[Strips];
  Band<S, PeriodDown> imaginary_[Strips];
};

}  // namespace halfwave
