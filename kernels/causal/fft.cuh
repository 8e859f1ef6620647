// The transform of one chunk by a team of threads, in fp32 or fp64: see core/causal/level.h.
//
// Each pass goes down some levels of the tree of roots in registers. Between passes the points
// change hands in shared memory. The spectrum is left in the tree's order, which products ignore.
#pragma once

#include "kernels/causal/shape.h"
#include "kernels/device/point.cuh"
#include "kernels/device/reduce.cuh"

namespace halfwave::causal {

template <LevelShape S>
class ChunkFft {
 public:
  using Real = RealOf<S.transform>;
  static constexpr int kTeam = S.team();
  static constexpr int kLogRadix = S.log_radix();
  static constexpr int kRadix = 1 << kLogRadix;
  // In time, and in a spectrum in memory, point i of a thread is at member() + i kTeam.
  using Points = Point<Real>[kRadix];

  static HW_INLINE int member() { return ptx::thread_index() & (kTeam - 1); }
  static HW_INLINE int team() { return S.teams() > 1 ? ptx::thread_index() / kTeam : 0; }

  template <class Value, class Combine>
  static HW_INLINE Value over_team(Value value, Combine combine) {
    return kTeam == 32 ? over_lanes(value, combine) : over_block<kTeam>(value, combine);
  }

  // A thread keeps its twiddles for all the chunks that it takes. A node with an odd path has its
  // sibling's times i.
  HW_INLINE ChunkFft() {
    HW_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const int path = pass == 0 ? 0 : member() >> log_stride(pass);
      HW_UNROLL
      for (int level = 0; level < kLogRadix; ++level) {
        HW_UNROLL
        for (int node = 0; node < 1 << level; node += 2) {
          Point<Real>& root = roots_[pass][((1 << level) + node) / 2];
          ptx::cos_and_sin_of_turns(root_turns<Real>(depth(pass) + level, (path << level) + node),
                                    root.re, root.im);
        }
      }
    }
  }

  HW_INLINE void forward(Points& z) const {
    HW_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      if (pass > 0) exchange(z, pass - 1, pass, pass == 1);
      HW_UNROLL
      for (int level = 0; level < kLogRadix; ++level) {
        butterflies(z, pass, level, [](Point<Real>& a, Point<Real>& b, Point<Real> root) {
          const Point<Real> sum = add_product<false>(a, b, root);
          b = {ptx::multiply_add(Real{2}, a.re, -sum.re),
               ptx::multiply_add(Real{2}, a.im, -sum.im)};
          a = sum;
        });
      }
    }
  }

  // It gives the points times their number.
  HW_INLINE void inverse(Points& z) const {
    HW_UNROLL
    for (int pass = kPasses - 1; pass >= 0; --pass) {
      HW_UNROLL
      for (int level = kLogRadix - 1; level >= 0; --level) {
        butterflies(z, pass, level, [](Point<Real>& a, Point<Real>& b, Point<Real> root) {
          const Point<Real> difference{a.re - b.re, a.im - b.im};
          a = {a.re + b.re, a.im + b.im};
          b = add_product<true>({-Real{0}, -Real{0}}, difference, root);
        });
      }
      if (pass > 0) exchange(z, pass, pass - 1, pass == kPasses - 1);
    }
  }

 private:
  static constexpr int kPasses = divide_up(S.log_size, kLogRadix);

  // The distance between a thread's points in a pass, and the depth of the node that they fill.
  static constexpr int log_stride(int pass) {
    return greater(S.log_size - kLogRadix * (pass + 1), 0);
  }
  static constexpr int depth(int pass) { return S.log_size - kLogRadix - log_stride(pass); }

  template <class Butterfly>
  HW_INLINE void butterflies(Points& z, int pass, int level, Butterfly butterfly) const {
    // The last pass may start above where the one before ended.
    if (depth(pass) + level < kLogRadix * pass) return;
    const int distance = kRadix / 2 >> level;
    HW_UNROLL
    for (int i = 0; i < kRadix; ++i) {
      if ((i & distance) != 0) continue;
      const int node = i / (2 * distance);
      const Point<Real> root = roots_[pass][((1 << level) + node) / 2];
      butterfly(z[i], z[i + distance], node % 2 == 0 ? root : Point<Real>{-root.im, root.re});
    }
  }

  // Later exchanges of a transform write only where the same thread has read.
  static HW_INLINE void exchange(Points& z, int from, int to, bool is_first) {
    const auto sync = [] { kTeam == 32 ? ptx::sync_warp() : ptx::sync_block(); };
    if (is_first) sync();
    HW_UNROLL
    for (int i = 0; i < kRadix; ++i) place(from, i) = z[i];
    sync();
    HW_UNROLL
    for (int i = 0; i < kRadix; ++i) z[i] = place(to, i);
  }

  // A gap after each kRadix points keeps every pass free of bank conflicts.
  static HW_INLINE Point<Real>& place(int pass, int i) {
    constexpr int kPoints = S.exchange_points();
    const auto padded = [](int position) { return position + (position >> kLogRadix); };
    const int shift = log_stride(pass);
    const int first = (member() >> shift << (shift + kLogRadix)) + (member() & ((1 << shift) - 1));
    auto* const points =
        reinterpret_cast<Point<Real>*>(ptx::shared_memory() + S.kReductionBytes / 4);
    return points[team() * kPoints + padded(first) + padded(i << shift)];
  }

  Point<Real> roots_[kPasses][kRadix / 2];
};

}  // namespace halfwave::causal
