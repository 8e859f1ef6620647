// Sums products of spectra over channels, or over items, at each frequency.
//
// A warp takes neighbouring frequencies of a small tile of the result's planes, so each value that
// it loads serves a row or a column of that tile.
#pragma once

#include "kernels/device/reduce.cuh"
#include "kernels/device/scaling.cuh"
#include "kernels/passes/arguments.h"
#include "kernels/passes/points.cuh"

namespace halfwave::passes {

template <ProductShape S>
class SpectraProduct {
 public:
  static HW_INLINE void run(const ProductArguments& arguments) {
    constexpr int kWarps = S.kThreads / 32;
    if (!arguments.selection.wants_any()) return;
    const Planes& tiles = arguments.tiles;
    // The groups of `tiles` count each part of the frequencies.
    for (long long job = 1LL * kWarps * ptx::block_index() + ptx::thread_index() / 32;
         job < tiles.count(); job += kWarps * arguments.grid) {
      const Plane tile = tiles.at(static_cast<int>(job));
      SpectraProduct(arguments,
                     {tile.outer * S.outers, tile.group / arguments.parts, tile.inner * S.inners})
          .make(tile.group % arguments.parts);
    }
  }

 private:
  using Real = RealOf<S.result>;
  using Z = Point<Real>;
  using First = Points<S.first, S.vector>;
  using Second = Points<S.second, S.vector>;
  using Result = Points<S.result, S.vector>;
  static constexpr int kPlanes = S.outers * S.inners;

  HW_INLINE SpectraProduct(const ProductArguments& arguments, Plane corner)
      : arguments_(arguments), corner_(corner) {}

  // Planes beyond the last repeat it. They are read, and never written.
  HW_INLINE int outer(int i) const { return lesser(corner_.outer + i, arguments_.count.outer - 1); }
  HW_INLINE int inner(int j) const { return lesser(corner_.inner + j, arguments_.count.inner - 1); }
  HW_INLINE Plane plane(int index) const {
    return {outer(index / S.inners), corner_.group, inner(index % S.inners)};
  }
  HW_INLINE bool exists(int index) const {
    return corner_.outer + index / S.inners < arguments_.count.outer &&
           corner_.inner + index % S.inners < arguments_.count.inner;
  }

  HW_INLINE void make(int part) {
    const int runs = arguments_.frequencies / S.vector;
    HW_ROLLED
    for (int run = 32 * part + lane(); run < runs; run += 32 * arguments_.parts) {
      Z sums[kPlanes][S.vector] = {};
      if (arguments_.continues) resume(run, sums);
      HW_UNROLL_4
      for (int term = 0; term < arguments_.terms; ++term) add_term(run, term, sums);
      finish(run, sums);
    }
    if constexpr (S.measures) {
      HW_UNROLL
      for (int index = 0; index < kPlanes; ++index) {
        const float energy = over_lanes(static_cast<float>(energies_[index]), Plus());
        float& total = arguments_.energies.at<float>(plane(index))[part];
        if (lane() == 0 && exists(index)) total = (arguments_.continues ? total : 0) + energy;
      }
    }
  }

  HW_INLINE void resume(int run, Z (&sums)[kPlanes][S.vector]) const {
    HW_UNROLL
    for (int index = 0; index < kPlanes; ++index) {
      const Result earlier = Result::at(arguments_.result.at<Result>(plane(index)) + run);
      HW_UNROLL
      for (int v = 0; v < S.vector; ++v) sums[index][v] = earlier.point(v);
    }
  }

  HW_INLINE void add_term(int run, int term, Z (&sums)[kPlanes][S.vector]) {
    const Terms& factors = arguments_.factors;
    First first[S.outers];
    Second second[S.inners];
    HW_UNROLL
    for (int i = 0; i < S.outers; ++i)
      first[i] = First::at(factors.first.at<First>({outer(i), corner_.group, term}) + run);
    HW_UNROLL
    for (int j = 0; j < S.inners; ++j) {
      second[j] = Second::at(factors.second.at<Second>({inner(j), corner_.group, term}) + run);
    }
    HW_UNROLL
    for (int index = 0; index < kPlanes; ++index) {
      const Real share = share_of(plane(index), term);
      HW_UNROLL
      for (int v = 0; v < S.vector; ++v) {
        Z x = first[index / S.inners].template point<Real>(v);
        const Z y = second[index % S.inners].template point<Real>(v);
        if constexpr (S.conjugates[0]) x = x.conjugate();
        if constexpr (S.scaled) x = x * share;
        if constexpr (S.measures) {
          const Z product = x * (S.conjugates[1] ? y.conjugate() : y);
          term_energies_[index] = add_energy(term_energies_[index], product);
          sums[index][v] = sums[index][v] + product;
        } else {
          sums[index][v] = add_product<S.conjugates[1]>(sums[index][v], x, y);
        }
      }
    }
  }

  // Each plane has a scale of its own.
  HW_INLINE Real share_of(Plane own, int term) const {
    if constexpr (!S.scaled) return 1;
    const Terms& sizes = arguments_.factor_sizes;
    return power_of_two(sizes.first.at<Size>({own.outer, own.group, term})->exponent +
                        sizes.second.at<Size>({own.inner, own.group, term})->exponent -
                        arguments_.sizes.at<Size>(own)->exponent);
  }

  HW_INLINE void finish(int run, const Z (&sums)[kPlanes][S.vector]) {
    HW_UNROLL
    for (int index = 0; index < kPlanes; ++index) {
      Result::of(sums[index])
          .store_if(exists(index), arguments_.result.at<Result>(plane(index)) + run);
      if constexpr (S.measures) {
        energies_[index] += arguments_.term_weight * term_energies_[index];
        term_energies_[index] = 0;
        HW_UNROLL
        for (const Z sum : sums[index])
          energies_[index] = arguments_.ends ? add_energy(energies_[index], sum) : energies_[index];
      }
    }
  }

  const ProductArguments& arguments_;
  Plane corner_;
  Real energies_[kPlanes] = {};
  Real term_energies_[kPlanes] = {};
};

}  // namespace halfwave::passes
