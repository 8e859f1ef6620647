#include "ops/src/sequences/strict.h"

#include <algorithm>

#include "kernels/plan/arithmetic.h"
#include "ops/src/sequences/diagonal.h"

namespace halfwave::sequences {
namespace {

constexpr int64_t kLargestDiagonal = 128;
constexpr int64_t kDiagonalStep = 16;

}  // namespace

StrictFiltering::StrictFiltering(const Call& call, const at::Tensor& lines, const at::Tensor& taps)
    : call_(call), length_(lines.size(2)), taps_(taps) {
  // The squares stop doubling once they span the line, or the taps if those are few.
  const int64_t longest_lag = taps.size(1) - 1;
  const int64_t reach = 2 * longest_lag < length_ ? std::max<int64_t>(longest_lag, 1) : length_;
  int64_t triangles = 1;
  while (triangles * kLargestDiagonal < reach) triangles *= 2;
  diagonal_size_ = round_up(divide_up(reach, triangles), kDiagonalStep);

  const int64_t span = triangles * diagonal_size_;
  for (int64_t size = diagonal_size_; size < span; size *= 2) levels_.push_back({size, 2 * size});
  if (span < length_ && longest_lag > 0) levels_.push_back({span, span});

  lines_ = taps.new_empty({lines.size(1), lines.size(0), round_up(length_, span)});
  lines_.slice(2, 0, length_).copy_(lines.transpose(0, 1));
  lines_.slice(2, length_).zero_();
}

Filtering StrictFiltering::squares(Level level) const {
  const at::Tensor blocks = lines_.view({taps_.size(0), -1, level.step}).slice(2, 0, level.size);
  return Filtering::past(call_, blocks.transpose(0, 1), partition_taps(taps_, level.size, 1));
}

at::Tensor StrictFiltering::forward() const {
  const at::Tensor sums =
      convolve_within_blocks(lines_.view({taps_.size(0), -1, diagonal_size_}), taps_)
          .view(lines_.sizes());
  for (const Level level : levels_) {
    const at::Tensor parts =
        squares(level).forward().transpose(0, 1).unflatten(1, {lines_.size(1), -1});
    const at::Tensor targets = sums.slice(2, level.size).unfold(2, level.size, level.step);
    // A block that ends its line has no target.
    targets.add_(parts.slice(2, 0, targets.size(2)));
  }
  return sums.slice(2, 0, length_).transpose(0, 1);
}

}  // namespace halfwave::sequences
