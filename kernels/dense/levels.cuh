// The levels of a dense layer's results, from the norms that its transforms have noted.
//
// A result sums products of spectra. The noise of each is set by its two factors, whether or not
// the products cancel, so the levels are a small matrix product of their norms.
#pragma once

#include "kernels/dense/shape.h"
#include "kernels/device/levels.cuh"

namespace halfwave {

// A block makes 32 columns of a row for each warp. Its warps share out the terms.
template <bool Volume>
class DenseLevels {
 public:
  HW_INLINE explicit DenseLevels(const LevelArguments& arguments) : arguments_(arguments) {}

  HW_INLINE void run() const {
    const double own = arguments_.product.norms != nullptr && exists()
                           ? over_planes(arguments_.product, row_, column_, /*summed=*/false).white
                           : 0;
    double energies[kRows] = {};
    HW_ROLLED
    for (int first = 0; first < arguments_.terms; first += kTerms) add_terms(first, energies);
    auto* const shared = reinterpret_cast<double (*)[kRows][32]>(ptx::shared_memory());
    HW_UNROLL
    for (int row = 0; row < kRows; ++row) shared[warp_][row][lane()] = energies[row];
    ptx::sync_block();
    double energy = own;
    HW_UNROLL
    for (int warp = 0; warp < kRows; ++warp) energy += shared[warp][warp_][lane()];
    if (exists()) store(energy);
  }

 private:
  static constexpr int kRows = LevelArguments::kRows;
  // The time is that of trips to L2, so all the loads of so many terms are in flight together.
  static constexpr int kTerms = Volume ? 32 : 128;
  static constexpr int kPlanes = Volume ? 16 : 1;

  // In doubles, whose range holds these squares.
  struct Squares {
    double white = 0;
    double coherent = 0;
  };

  HW_INLINE bool exists() const { return row_ < arguments_.rows && column_ < arguments_.columns; }

  // The highest of a volume's planes, or their sum.
  HW_INLINE Squares over_planes(const NormMatrix& matrix, int first, int second,
                                bool summed) const {
    Squares sums;
    PlaneNorms peaks{};
    const int planes = Volume ? matrix.planes : 1;
    HW_ROLLED
    for (int start = 0; start < planes; start += kPlanes) {
      PlaneNorms norms[kPlanes];
      HW_UNROLL
      for (int i = 0; i < kPlanes; ++i)
        norms[i] = matrix.at(group_, first * planes + lesser(start + i, planes - 1), second);
      HW_UNROLL
      for (int i = 0; i < kPlanes; ++i) {
        const PlaneNorms own = start + i < planes ? norms[i] : PlaneNorms{};
        peaks = {highest(peaks.white, own.white), highest(peaks.coherent, own.coherent)};
        sums = {sums.white + square(own.white), sums.coherent + square(own.coherent)};
      }
    }
    return summed ? sums : Squares{square(peaks.white), square(peaks.coherent)};
  }
  static HW_INLINE double square(double norm) { return norm * norm; }

  // Places beyond the matrices read their edges, so that no load waits for a branch.
  HW_INLINE void add_terms(int first, double (&energies)[kRows]) const {
    const auto term_at = [&](int index) { return lesser(first + index, arguments_.terms - 1); };
    const int row = lesser(row_, arguments_.rows - 1);
    Squares right[kTerms / kRows];
    HW_UNROLL
    for (int i = 0; i < kTerms / kRows; ++i) {
      right[i] = over_planes(arguments_.right, term_at(i * kRows + warp_),
                             lesser(column_, arguments_.columns - 1), /*summed=*/true);
    }
    auto* const left = reinterpret_cast<Squares(*)[kTerms]>(ptx::shared_memory());
    HW_UNROLL
    for (int i = 0; i < kTerms; i += 32) {
      const int term = term_at(i + lane());
      Squares own = over_planes(arguments_.left, arguments_.of_taps ? term : row,
                                arguments_.of_taps ? row : term, /*summed=*/false);
      own.coherent *= arguments_.of_taps ? 1 : kCoherence * kCoherence;
      left[warp_][i + lane()] = own;
    }
    ptx::sync_block();
    HW_UNROLL
    for (int i = 0; i < kTerms / kRows; ++i) {
      if (first + i * kRows + warp_ >= arguments_.terms) break;
      HW_UNROLL
      for (int j = 0; j < kRows; ++j) {
        const Squares other = left[j][i * kRows + warp_];
        energies[j] += other.white * right[i].white + other.coherent * right[i].coherent;
      }
    }
    ptx::sync_block();
  }

  HW_INLINE void store(double energy) const {
    float* const record = static_cast<float*>(arguments_.levels.data) +
                          arguments_.levels.offset({row_, group_, column_});
    if (arguments_.of_taps) {
      auto& levels = *reinterpret_cast<TapsLevels<float>*>(record);
      if (arguments_.accumulate) energy += double{levels.product} * levels.product;
      levels = {0, 0, static_cast<float>(ptx::square_root(energy))};
    } else {
      const DenseExponents& exponents = arguments_.exponents;
      const int item = (arguments_.first_tile + row_) / arguments_.item_tiles;
      const int exponent = exponents.by_item[item * exponents.item_stride + group_];
      *reinterpret_cast<Levels<float>*>(record) = {static_cast<float>(ptx::square_root(energy)), 0,
                                                   Rescale(exponent + arguments_.top)(2, -0.F)};
    }
  }

  const LevelArguments& arguments_;
  const int warp_ = ptx::thread_index() / 32;
  int group_ = ptx::block_index();
  const int column_ = 32 * arguments_.column_blocks.split(group_) + lane();
  const int row_ = kRows * arguments_.row_blocks.split(group_) + warp_;
};

}  // namespace halfwave
