#include "ops/src/sequences/strict.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <bit>

#include "kernels/core/arithmetic.h"
#include "kernels/diagonal/launch.h"
#include "ops/src/fallback.h"
#include "ops/src/formats.h"
#include "ops/src/gpu.h"

namespace halfwave::sequences {
namespace {

// As a matrix product, a triangle costs its whole square.
constexpr int64_t kLargestMatrix = 128;

bool suits_kernel(const at::Tensor& lines, const at::Tensor& taps, int64_t reach) {
  constexpr int64_t kLongestReach = DiagonalShape::kLargestSize
                                    << (DiagonalArguments::kMostLevels - 1);
  constexpr int64_t kLargestCount = int64_t{1} << 29;  // Its rows, with the padding, are ints.
  const bool tracked =
      c10::GradMode::is_enabled() && (lines.requires_grad() || taps.requires_grad());
  return !tracked && taps.scalar_type() == at::kFloat && gpu::serves(lines.device()) &&
         gpu::describe(lines.device()).has_tensor_cores() && reach <= kLongestReach &&
         lines.size(2) < kLargestCount &&
         lines.size(0) * lines.size(1) * divide_up(lines.size(2), DiagonalShape::kSegment) <
             kLargestCount;
}

}  // namespace

StrictFiltering::StrictFiltering(const Call& call, const at::Tensor& lines, const at::Tensor& taps)
    : call_(call), length_(lines.size(2)), taps_(taps) {
  // The squares stop doubling once they span the line, or the taps if those are few.
  const int64_t longest_lag = taps.size(1) - 1;
  const int64_t reach = 2 * longest_lag < length_ ? std::max<int64_t>(longest_lag, 1) : length_;
  has_kernel_ = suits_kernel(lines, taps, reach);
  const int64_t largest = has_kernel_ ? DiagonalShape::kLargestSize : kLargestMatrix;
  int64_t triangles = 1;
  while (triangles * largest < reach) triangles *= 2;
  diagonal_size_ = round_up(divide_up(reach, triangles), DiagonalShape::kSegment);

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

bool StrictFiltering::run_kernel(const at::Tensor& result, const at::Tensor& gate) const {
  if (!has_kernel_) return false;
  // A copy, since the kernel reads aligned vectors.
  const at::Tensor taps = with_length(taps_, diagonal_size_).clone(at::MemoryFormat::Contiguous);
  const auto strides = [](const at::Tensor& lines) {
    return DiagonalStrides{lines.stride(0), lines.stride(1), lines.stride(2)};
  };
  DiagonalArguments arguments{.lines = lines_.const_data_ptr<float>(),
                              .taps = taps.const_data_ptr<float>(),
                              .gate = gate.defined() ? gate.const_data_ptr() : nullptr,
                              .result = result.data_ptr(),
                              .gate_strides = gate.defined() ? strides(gate) : DiagonalStrides{},
                              .result_strides = strides(result),
                              .channels = static_cast<int>(result.size(1)),
                              .filters = static_cast<int>(lines_.size(0)),
                              .items = static_cast<int>(lines_.size(1)),
                              .line_rows = static_cast<int>(lines_.size(2) / diagonal_size_),
                              .length = static_cast<int>(length_)};
  // A few channels share their sectors anyway.
  const KernelCall launch = diagonal_call(
      {static_cast<int>(diagonal_size_), scalar_of(format_of(result)), result.stride(2) >= 8},
      arguments, gpu::describe(result.device()));
  if (!can_launch(launch, result.device())) return false;
  const auto log_rows = [&](int64_t samples) {
    return std::countr_zero<uint64_t>(samples / diagonal_size_);
  };
  std::vector<at::Tensor> parts;
  for (const Level level : levels_) {
    parts.push_back(squares(level).forward().contiguous());
    arguments.levels[arguments.level_count++] = {parts.back().const_data_ptr<float>(),
                                                 log_rows(level.size), log_rows(level.step)};
  }
  gpu::launch(launch, &arguments, result.device());
  return true;
}

at::Tensor StrictFiltering::forward() const {
  if (has_kernel_) {
    at::Tensor result = taps_.new_empty({lines_.size(1), lines_.size(0), length_});
    if (run_kernel(result, {})) return result;
  }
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
