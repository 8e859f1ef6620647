// A convolution in its one normal form: checked, batched, with explicit padding.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <span>

#include "kernels/core/arithmetic.h"
#include "kernels/core/format.h"
#include "kernels/core/window.h"

namespace halfwave {

inline constexpr int kMaxRank = 3;

// Convolution is the form sum(output * (input ⋆ taps)), linear in each of three tensors. Each pass
// transforms two of them into spectra and inverts the third.
enum class Role : std::uint8_t { kInput, kTaps, kOutput };

// Sample i of a tensor sits at first + i * step on the transform's axis.
struct Placement {
  int64_t first = 0;
  int64_t step = 1;
  int64_t count = 0;

  [[nodiscard]] constexpr int64_t extent() const { return (count - 1) * step + 1; }
  auto operator<=>(const Placement&) const = default;
};

struct Axis {
  int64_t size = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;
  PaddingMode mode = PaddingMode::kZeros;

  [[nodiscard]] constexpr int64_t padded() const { return before + size + after; }
  [[nodiscard]] constexpr int64_t span() const { return (taps - 1) * dilation + 1; }
  [[nodiscard]] constexpr int64_t outputs() const { return (padded() - span()) / stride + 1; }
  [[nodiscard]] constexpr int64_t length(Role role) const {
    return role == Role::kInput ? size : role == Role::kTaps ? taps : outputs();
  }
  // Whether the padding is made of the input's own samples.
  [[nodiscard]] constexpr bool repeats_samples() const {
    return mode != PaddingMode::kZeros && before + after > 0;
  }

  // The input's placement includes its padding, unless that is zeros.
  [[nodiscard]] Placement placement(Role role) const;
  // The sample that a position in [-before, size + after) repeats.
  [[nodiscard]] int64_t source(int64_t position) const;
  // The most times that one sample occurs in the padded input.
  [[nodiscard]] int64_t most_repeats() const;
  // The smallest FFT size at which no product wraps around onto a sample.
  [[nodiscard]] int64_t shortest_fft_size() const;

  auto operator<=>(const Axis&) const = default;
};

struct Problem {
  int64_t batch = 0;
  int64_t groups = 1;
  int64_t group_inputs = 1;
  int64_t group_outputs = 1;
  int rank = 1;
  std::array<Axis, kMaxRank> all_axes{};
  Format dtype = kFp32;
  bool channels_last = false;  // Of the output, and so of the input's gradient.

  [[nodiscard]] std::span<const Axis> axes() const {
    return {all_axes.data(), static_cast<size_t>(rank)};
  }
  [[nodiscard]] bool depthwise() const { return group_inputs == 1 && group_outputs == 1; }
  [[nodiscard]] bool empty() const { return batch == 0 || group_inputs == 0; }
  // Values in one channel of one item, or in one filter.
  [[nodiscard]] int64_t plane_size(Role role) const;
  // Of the input and the output together: what a copy would move.
  [[nodiscard]] double signal_bytes() const {
    const auto samples = [&](Role role, int64_t channels) {
      return real(batch * groups * channels) * real(plane_size(role));
    };
    return (samples(Role::kInput, group_inputs) + samples(Role::kOutput, group_outputs)) *
           dtype.bytes();
  }

  auto operator<=>(const Problem&) const = default;
};

}  // namespace halfwave
