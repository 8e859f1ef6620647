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

#include "kernels/device/fragment.cuh"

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
  SideTables input;
  SideTables taps;
};

// Setting j to i, and then to -i, makes two complex numbers of a bicomplex one. Spectra are
// multiplied in that form, at half the cost.
HW_INLINE Sums separate(const Sums& z) {
  const auto& [a, b, c, d] = z.at;
  return {{a - d, c + b, a + d, c - b}};
}

// Twice the inverse of `separate`.
HW_INLINE Sums join(const Sums& z) {
  const auto& [p, q, r, s] = z.at;
  return {{p + r, q - s, q + s, r - p}};
}

// Mirrors a plane on both axes.
HW_INLINE Sums conjugate(const Sums& z) { return {{z.at[0], -z.at[1], z.at[2], -z.at[3]}}; }

HW_INLINE Sums times(const Sums& z, float factor) {
  return {{z.at[0] * factor, z.at[1] * factor, z.at[2] * factor, z.at[3] * factor}};
}

// x y + z. Adding -0 changes nothing, so the compiler drops the default.
HW_INLINE Sums multiply_add(const Sums& x, const Sums& y,
                            const Sums& z = {{-0.F, -0.F, -0.F, -0.F}}) {
  const auto& [a, b, c, d] = x.at;
  const auto& [p, q, r, s] = y.at;
  return {{z.at[0] + a * p - b * q, z.at[1] + a * q + b * p, z.at[2] + c * r - d * s,
           z.at[3] + c * s + d * r}};
}

// No less than `peak`, or than the modulus of either complex number.
HW_INLINE float max_modulus(float peak, const Sums& z) {
  const auto size = [&](int i) { return ptx::magnitude(z.at[i]) + ptx::magnitude(z.at[i + 1]); };
  return ptx::max_magnitude(ptx::max_magnitude(peak, size(0)), size(2));
}

// A warp's part of a spectrum, in fp32. Number i is of strip i % Strips and band i / Strips.
template <int Strips, int PeriodDown>
struct Spectrum {
  static constexpr int kCount = Strips * PeriodDown / 8;

  Sums at[kCount];

  template <class Visit>
  HW_INLINE void for_each(Visit visit) {
    HW_UNROLL
    for (int i = 0; i < kCount; ++i) visit(at[i], i);
  }

  HW_INLINE void scale(float factor) {
    for_each([&](Sums& z, int /*index*/) { z = times(z, factor); });
  }
};

template <PlaneShape S>
using SpectrumOf = Spectrum<S.block.strips, S.period_down>;

// A plane transformed across, for a warp's strips.
template <Scalar S, int Strips, int Rows, int Group>
class HalfSpectrum {
 public:
  template <class Across, class Plane>
  HW_INLINE HalfSpectrum(const Across& across, const Plane& plane) {
    for_each_product<Rows / 8 * Strips, Group>(
        [&](int i) { return across.get(i % Strips); }, [&](int i) { return plane.get(i / Strips); },
        [&](int i, const Sums& sums) { strips_[i % Strips].set_pair(i / Strips, sums); });
  }

  // A group of the spectrum's `Count` numbers.
  template <int Size, int Count, class Down>
  HW_INLINE Products<Size, Count> finish(const Down& down, int first) const {
    return {first, [&](int i) { return strips_[i % Strips]; },
            [&](int i) { return down.get(i / Strips); }};
  }

 private:
  Strip<S, Rows> strips_[Strips];
};

// A warp's strips of a spectrum, rounded for synthesis.
template <Scalar S, int Strips, int PeriodDown, int PeriodAcross, int Rows, int Group>
class Synthesis {
 public:
  static constexpr int kRowStrips = divide_up(Rows, 16);
  static constexpr int kAllStrips = PeriodAcross / 16;

  // The plane synthesised down but not yet across, in 16x16 pieces.
  using Half = Shelf<Strip<S, 16>, kRowStrips * kAllStrips, Strips == kAllStrips>;

  HW_INLINE void set(int i, const Sums& z) {
    bands_[2 * (i % Strips)].set(i / Strips, z.at[0], z.at[1]);
    bands_[2 * (i % Strips) + 1].set(i / Strips, z.at[2], z.at[3]);
  }

  template <class Up>
  HW_INLINE void start(const Up& up, int first_strip, Half& half) const {
    Strip<S, 16> piece;
    for_each_product<kRowStrips * 2 * Strips, Group>(
        [&](int i) { return up.get(i / 2 / Strips); },
        [&](int i) { return bands_[i % (2 * Strips)]; },
        [&](int i, const Sums& sums) {
          piece.set_pair(i % 2, sums);
          if (i % 2 == 1)
            half.put(i / 2 / Strips * kAllStrips + first_strip + i / 2 % Strips, piece);
        });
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
      for_each_product<Result::kBlocks, Group>(
          [&](int /*block*/) { return strip; }, [&](int block) { return back.get(block); },
          [&](int block, const Sums& y) {
            upper.set(block, convert(y.at[0]), convert(y.at[1]));
            lower.set(block, convert(y.at[2]), convert(y.at[3]));
          });
      write(2 * rows, upper);
      if (2 * rows + 1 < Rows / 8) write(2 * rows + 1, lower);
    }
  }

 private:
  Band<S, PeriodDown> bands_[2 * Strips];  // Each strip's real rows, then its imaginary ones.
};

}  // namespace halfwave
