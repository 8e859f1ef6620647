// The levels of a dense layer's results, from the norms that its transforms have noted.
//
// A result sums products of spectra. The noise of each is set by its two factors, whether or not
// the products cancel, so the levels are a small matrix product of their norms.
#pragma once

#include "kernels/dense/shape.h"
#include "kernels/device/scaling.cuh"

namespace halfwave {

// Each lane of a block has a column. Its warps share out the terms, whose loads overlap
// unless they are of a volume's planes.
template <bool Volume>
HW_INLINE void join_dense_levels(const LevelArguments& arguments) {
  constexpr int kWarps = LevelArguments::kThreads / 32;
  const int lane = ptx::thread_index() % 32;
  const int warp = ptx::thread_index() / 32;
  int group = ptx::block_index();
  const int column =
      lesser(32 * arguments.column_blocks.split(group) + lane, arguments.columns - 1);
  const int row = arguments.rows.split(group);

  // In doubles, whose range holds these squares. A NaN wins.
  struct Squares {
    double white = 0;
    double coherent = 0;
  };
  const auto over_planes = [&](const NormMatrix& matrix, int first, int second, bool summed) {
    const auto join = [&](double& all, double norm) {
      all = summed                                         ? all + norm * norm
            : Volume && (all > norm * norm || is_nan(all)) ? all
                                                           : norm * norm;
    };
    Squares squares;
    const int planes = Volume ? matrix.planes : 1;
    for (int plane = 0; plane < planes; ++plane) {
      const PlaneNorms norms = matrix.at(group, first * planes + plane, second);
      join(squares.white, norms.white);
      join(squares.coherent, norms.coherent);
    }
    return squares;
  };
  const double weight = arguments.of_taps ? 1 : kCoherence * kCoherence;
  double energy = 0;
  HW_UNROLL_4
  for (int term = warp; term < arguments.terms; term += kWarps) {
    const Squares left = over_planes(arguments.left, arguments.of_taps ? term : row,
                                     arguments.of_taps ? row : term, false);
    const Squares right = over_planes(arguments.right, term, column, true);
    energy += left.white * right.white + weight * left.coherent * right.coherent;
  }
  double* const energies = reinterpret_cast<double*>(ptx::shared_memory());
  energies[ptx::thread_index()] = energy;
  ptx::sync_block();
  if (warp > 0) return;
  for (int other = 1; other < kWarps; ++other) energy += energies[32 * other + lane];
  if (arguments.product.norms != nullptr)
    energy += over_planes(arguments.product, row, column, false).white;

  float* const record =
      static_cast<float*>(arguments.levels.data) + arguments.levels.offset({row, group, column});
  if (arguments.of_taps) {
    auto& levels = *reinterpret_cast<TapsLevels<float>*>(record);
    if (arguments.accumulate) energy += double{levels.product} * levels.product;
    ptx::sync_warp();  // Lanes beyond the last column have it too.
    levels = {0, 0, static_cast<float>(ptx::square_root(energy))};
  } else {
    const int item = (arguments.first_tile + row) / arguments.item_tiles;
    const int exponent =
        arguments.exponents.by_item[item * arguments.exponents.item_stride + group];
    *reinterpret_cast<Levels<float>*>(record) = {static_cast<float>(ptx::square_root(energy)), 0,
                                                 Rescale(exponent + arguments.top)(2, -0.F)};
  }
}

}  // namespace halfwave
