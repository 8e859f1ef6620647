// The sums, peaks and scales that go with a convolution. Each adds in an order of its own, whatever
// the threads.
#pragma once

#include <span>
#include <vector>

#include "kernels/cpu/instruction_set.h"

namespace halfwave::cpu {

struct Reductions {
  // The largest finite magnitude in each run of `width` channels of each item.
  [[nodiscard]] std::vector<float> peaks(const TensorView& tensor, int64_t width) const;

  // Sums over all but the channels.
  void sum_channels(const TensorView& tensor, const TensorView& sums) const;

  // Adds up the contiguous parts of the filters' gradient. The filters of a group are multiplied by
  // two to its exponent, if there are exponents.
  void sum_parts(const TensorView& parts, std::span<const int> exponents,
                 const TensorView& sums) const;

  // Adds each gradient of the padding to the sample that it repeats.
  void fold(const Problem& problem, const TensorView& padded, const TensorView& folded) const;

  const InstructionSet& set;
  const Threads& threads;
};

// Exponents, each list laid out as the peaks that it comes from, or as the result is.
struct Scales {
  std::vector<int> first;
  std::vector<int> second;
  std::vector<int> result;

  [[nodiscard]] bool change_anything() const;
};

// For a signal's peaks [items, groups] and its filters' [groups]. An item's scales depend on no
// other item, and are zero if its peaks are in range.
Scales filtering_scales(std::span<const float> signal, std::span<const float> filters);

// For the peaks [items, groups] of the input and of the output's gradient. The products of a
// group's items are summed, so they all get one scale.
Scales correlating_scales(std::span<const float> input, std::span<const float> gradient,
                          size_t groups);

}  // namespace halfwave::cpu
