// The 2-D real transform of a plane as four matrix products, cut into warp tiles of 16 frequencies
// across. A warp tile's spectrum depends on the whole plane but on no other warp tile, so each warp
// owns some warp tiles, and warps meet only at the plane's two ends.
//
//   the FFT    half = across x^T     spectrum = half down^T
//   the inverse FFT   half = up spectrum^T  y = half back^T
//
// A warp tile has the real parts of 8 frequencies above their imaginary parts, and `down` has real
// and imaginary parts in turn. So a lane's four sums are one bicomplex number a + bj + ci + dij.
#pragma once

#include "kernels/device/fragment.cuh"

namespace halfwave {

// Setting j to i, and then to -i, makes two complex numbers of a bicomplex one. Spectra are
// multiplied in that form, at half the cost.
HW_INLINE Accumulator separate(const Accumulator& z) {
  const auto& [a, b, c, d] = z.at;
  return {{a - d, c + b, a + d, c - b}};
}

// Twice the inverse of `separate`.
HW_INLINE Accumulator join(const Accumulator& z) {
  const auto& [p, q, r, s] = z.at;
  return {{p + r, q - s, q + s, r - p}};
}

// Mirrors a plane on both axes.
HW_INLINE Accumulator conjugate(const Accumulator& z) {
  return {{z.at[0], -z.at[1], z.at[2], -z.at[3]}};
}

HW_INLINE Accumulator times(const Accumulator& z, float factor) {
  return {{z.at[0] * factor, z.at[1] * factor, z.at[2] * factor, z.at[3] * factor}};
}

// x y + z. Adding -0 changes nothing, so the compiler drops the default.
HW_INLINE Accumulator multiply_add(const Accumulator& x, const Accumulator& y,
                                   const Accumulator& z = {{-0.F, -0.F, -0.F, -0.F}}) {
  const auto& [a, b, c, d] = x.at;
  const auto& [p, q, r, s] = y.at;
  return {{z.at[0] + a * p - b * q, z.at[1] + a * q + b * p, z.at[2] + c * r - d * s,
           z.at[3] + c * s + d * r}};
}

// No less than `peak`, or than the modulus of either complex number.
HW_INLINE float max_modulus(float peak, const Accumulator& z) {
  const auto size = [&](int i) { return ptx::magnitude(z.at[i]) + ptx::magnitude(z.at[i + 1]); };
  return ptx::max_magnitude(ptx::max_magnitude(peak, size(0)), size(2));
}

// A warp's part of a spectrum, in fp32. Number i is of warp tile i % WarpTiles and row block i /
// WarpTiles.
template <int WarpTiles, int SizeDown>
struct Spectrum {
  static constexpr int kCount = WarpTiles * SizeDown / 8;

  Accumulator at[kCount];

  template <class Visit>
  HW_INLINE void for_each(Visit visit) {
    HW_UNROLL
    for (int i = 0; i < kCount; ++i) visit(at[i], i);
  }

  HW_INLINE void scale(float factor) {
    for_each([&](Accumulator& z, int /*index*/) { z = times(z, factor); });
  }
};

// A plane transformed across, for the tiles that a warp owns.
template <Scalar S, int WarpTiles, int Rows, int Group>
class HalfSpectrum {
 public:
  template <class Across, class Plane>
  HW_INLINE HalfSpectrum(const Across& across, const Plane& plane) {
    for_each_product<Rows / 8 * WarpTiles, Group>([&](int i) { return across.get(i % WarpTiles); },
                                                  [&](int i) { return plane.get(i / WarpTiles); },
                                                  [&](int i, const Accumulator& sums) {
                                                    warp_tiles_[i % WarpTiles].set_pair(
                                                        i / WarpTiles, sums);
                                                  });
  }

  // A group of the spectrum's `Count` numbers.
  template <int Size, int Count, class Down>
  HW_INLINE Products<Size, Count> finish(const Down& down, int first) const {
    return {first, [&](int i) { return warp_tiles_[i % WarpTiles]; },
            [&](int i) { return down.get(i / WarpTiles); }};
  }

 private:
  FragmentA<S, Rows> warp_tiles_[WarpTiles];
};

// A warp's tiles of a spectrum, rounded for the inverse FFT.
template <Scalar S, int WarpTiles, int SizeDown, int SizeAcross, int Rows, int Group>
class Ifft {
 public:
  static constexpr int kRowTiles = divide_up(Rows, 16);
  static constexpr int kAllWarpTiles = SizeAcross / 16;

  // The plane inverted down but not yet across, in 16x16 fragments.
  using Half =
      FragmentArray<FragmentA<S, 16>, kRowTiles * kAllWarpTiles, WarpTiles == kAllWarpTiles>;

  HW_INLINE void set(int i, const Accumulator& z) {
    row_blocks_[2 * (i % WarpTiles)].set(i / WarpTiles, z.at[0], z.at[1]);
    row_blocks_[2 * (i % WarpTiles) + 1].set(i / WarpTiles, z.at[2], z.at[3]);
  }

  template <class Up>
  HW_INLINE void start(const Up& up, int first_warp_tile, Half& half) const {
    FragmentA<S, 16> fragment;
    for_each_product<kRowTiles * 2 * WarpTiles, Group>(
        [&](int i) { return up.get(i / 2 / WarpTiles); },
        [&](int i) { return row_blocks_[i % (2 * WarpTiles)]; },
        [&](int i, const Accumulator& sums) {
          fragment.set_pair(i % 2, sums);
          if (i % 2 == 1)
            half.put(i / 2 / WarpTiles * kAllWarpTiles + first_warp_tile + i / 2 % WarpTiles,
                     fragment);
        });
  }

  // Once every warp has started, each finishes some rows: `write(row_block, samples)` gets them as
  // the epilogue left them in a `Result`.
  template <class Result, class Back, class Epilogue, class Write>
  static HW_INLINE void finish(const Half& half, const Back& back, int member,
                               const Epilogue& epilogue, Write write) {
    HW_UNROLL
    for (int first = 0; first < kRowTiles; first += kAllWarpTiles / WarpTiles) {
      const int rows = first + member;
      if (rows >= kRowTiles) break;
      FragmentA<S, SizeAcross> warp_tile;
      HW_UNROLL
      for (int i = 0; i < kAllWarpTiles; ++i)
        warp_tile.insert(4 * i, half.get(rows * kAllWarpTiles + i));
      Result upper, lower;
      for_each_product<Result::kBlocks, Group>([&](int /*block*/) { return warp_tile; },
                                               [&](int block) { return back.get(block); },
                                               [&](int block, const Accumulator& y) {
                                                 upper.set(block, epilogue, y.at);
                                                 lower.set(block, epilogue, y.at + 2);
                                               });
      write(2 * rows, upper);
      if (2 * rows + 1 < Rows / 8) write(2 * rows + 1, lower);
    }
  }

 private:
  FragmentB<S, SizeDown>
      row_blocks_[2 * WarpTiles];  // Each warp tile's real rows, then its imaginary ones.
};

}  // namespace halfwave
