// The products of the head's kernel. With each line folded into rows of 64 samples,
//
//   y[:, r] = sum over d of T_d x[:, r - d]          T_d[m, k] = taps[64 d + m - k]
//
// Each of a warp group's four warps has 16 rows of T_d. Their 8x8 blocks depend only on their
// distance from the diagonal, so they are nine registers. The samples stay in shared memory.
#pragma once

#include "kernels/causal/shape.h"
#include "kernels/device/fragment.cuh"

namespace halfwave::causal {

// Of 64 rows of results: a warp's 16 places in each.
struct RowSums {
  static constexpr int kRows = 64;
  static constexpr int kCount = kRows * 16 / 32;

  float at[kCount] = {};
};

template <HeadShape S>
class Band {
 public:
  // `words` is at the taps of T_d's corner: see Window::band.
  HW_INLINE Band(const Word* words, int member) {
    words += 16 * member + lane() / 4 - lane() % 4 * 2;
    HW_UNROLL
    for (int i = 0; i < kSteps * 4; ++i) {
      const int down = i % 2, across = i / 4 * 2 + i / 2 % 2;
      steps_[i / 4][i % 4] = words[8 * (down - across)];
    }
  }

  // Adds its products with 64 rows of samples. In a shape that `masks`, each row
  // passes through `masked`, with the number of its 16, and may become the row of zeros.
  template <class Masked>
  HW_INLINE void multiply(const Word* rows, RowSums& sums, Masked masked) const {
    if constexpr (ptx::kHasWarpGroupMma && !S.masks) {
      ptx::start_warp_group_mmas<RowSums::kCount>(sums.at);
      HW_UNROLL
      for (int step = 0; step < kSteps; ++step)
        ptx::warp_group_mma<S.operand(), kPlaneWords>(sums.at, steps_[step], rows,
                                                      2 * step * kPlaneWords);
      ptx::finish_warp_group_mmas<RowSums::kCount>(sums.at);
    } else {
      HW_UNROLL
      for (int i = 0; i < RowSums::kRows / 16; ++i) {
        const Word* const own =
            masked(i, rows + 4 * (16 * i + lane_row())) + lane() / 8 % 2 * kPlaneWords;
        HW_UNROLL
        for (int step = 0; step < kSteps; ++step) {
          Word samples[4];
          ptx::load_blocks<false>(samples, own + 2 * step * kPlaneWords);
          ptx::mma<S.operand(), 16>(sums.at + 8 * i, steps_[step], samples);
          ptx::mma<S.operand(), 16>(sums.at + 8 * i + 4, steps_[step], samples + 2);
        }
      }
    }
  }

  // Among each 16 rows, the one that this lane names to ldmatrix.
  static HW_INLINE int lane_row() { return lane() % 8 + lane() / 16 * 8; }

 private:
  static constexpr int kSteps = S.kRow / 16;
  static constexpr int kPlaneWords = S.plane_words();

  Word steps_[kSteps][4];
};

}  // namespace halfwave::causal
