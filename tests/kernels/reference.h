// Tensors for the emulated kernels, and their direct convolution in float64.
#pragma once

#include <random>
#include <vector>

#include "kernels/core/problem.h"
#include "tests/kernels/emulator/ptx.h"

// After the emulator's ptx.h, which stands in for the GPU's.
#include "kernels/core/tensor_view.h"
#include "kernels/plane/kernel.cuh"

namespace halfwave {

using Sizes = std::array<int64_t, 5>;  // Items, channels, planes, rows, columns.

inline int64_t count_of(const Sizes& sizes) {
  return sizes[0] * sizes[1] * sizes[2] * sizes[3] * sizes[4];
}

// In the kernel's own type, and indexed as if contiguous. It starts as NaNs.
class HostTensor {
 public:
  HostTensor(Format dtype, const Sizes& sizes, bool channels_last = false)
      : dtype_(dtype),
        sizes_(sizes),
        channels_last_(channels_last),
        bytes_(size() * dtype.bytes(), 0xff) {}

  [[nodiscard]] int64_t size() const { return count_of(sizes_); }

  double operator[](int64_t i) const {
    const auto load = dtype_ == kFp32   ? load_scalar<Scalar::kFp32>
                      : dtype_ == kFp16 ? load_scalar<Scalar::kFp16>
                                        : load_scalar<Scalar::kBf16>;
    return load(bytes_.data(), place_of(i));
  }

  void set(int64_t i, float value) { store(place_of(i), value); }

  [[nodiscard]] std::vector<double> values() const {
    std::vector<double> all(size());
    for (int64_t i = 0; i < size(); ++i) all[i] = (*this)[i];
    return all;
  }

  // The scale drifts by a factor of 64, so that tiles and planes differ in theirs.
  void fill_gaussian(std::mt19937& random, float scale) {
    std::normal_distribution<float> gaussian(0, scale);
    for (int64_t i = 0; i < size(); ++i) {
      const float drift = std::exp2(3 * std::sin(static_cast<float>(i) / 700));
      store(i, gaussian(random) * drift);
    }
  }

  void clear() { std::ranges::fill(bytes_, 0); }

  TensorView view() {
    const auto [items, channels, planes, rows, columns] = sizes_;
    const int64_t pixel = channels_last_ ? channels : 1;
    return {.data = reinterpret_cast<std::byte*>(bytes_.data()),
            .element = scalar_of(dtype_),
            .items = items,
            .channels = channels,
            .sizes = {planes, rows, columns},
            .item_stride = size() / items,
            .channel_stride = channels_last_ ? 1 : planes * rows * columns,
            .strides = {rows * columns * pixel, columns * pixel, pixel}};
  }

  // Where this holds several slices of the result, their sum is compared.
  [[nodiscard]] double relative_error(const std::vector<double>& exact) const {
    double error = 0;
    double norm = 0;
    for (int64_t i = 0; i < std::ssize(exact); ++i) {
      double value = 0;
      for (int64_t at = i; at < size(); at += std::ssize(exact)) value += (*this)[at];
      error = std::hypot(error, value - exact[i]);
      norm = std::hypot(norm, exact[i]);
    }
    return error / norm;
  }

 private:
  [[nodiscard]] int64_t place_of(int64_t i) const {
    const int64_t samples = sizes_[2] * sizes_[3] * sizes_[4];
    const int64_t plane = i / samples;
    const int64_t pixel = plane / sizes_[1] * samples + i % samples;
    return channels_last_ ? pixel * sizes_[1] + plane % sizes_[1] : i;
  }

  void store(int64_t place, float value) {
    const auto store = dtype_ == kFp32   ? store_scalar<Scalar::kFp32>
                       : dtype_ == kFp16 ? store_scalar<Scalar::kFp16>
                                         : store_scalar<Scalar::kBf16>;
    store(bytes_.data(), place, value);
  }

  Format dtype_;
  Sizes sizes_;
  bool channels_last_;
  std::vector<unsigned char> bytes_;
};

// Seeded operands, and their exact results.
struct Reference {
  // The input's gradient keeps its padding on the axes that are `padded`.
  Reference(const Problem& problem, std::array<bool, kMaxRank> padded, float input_scale)
      : problem(problem), padded(padded) {
    std::mt19937 random(1);
    x.fill_gaussian(random, input_scale);
    w.fill_gaussian(random, 1);
    dy.fill_gaussian(random, 1);
    bias.fill_gaussian(random, input_scale);
    x_values_ = x.values();
    w_values_ = w.values();
    dy_values_ = dy.values();
    for (int64_t out = 0; out < problem.batch * bias.size(); ++out) {
      for (int64_t i = 0; i < problem.group_inputs; ++i) {
        const int64_t in = out / problem.group_outputs * problem.group_inputs + i;
        convolve(0, {in, out % bias.size() * problem.group_inputs + i, out, in});
      }
    }
    for (int64_t i = 0; i < dy.size(); ++i) {
      const int64_t channel = i / problem.plane_size(Role::kOutput) % bias.size();
      y[i] += bias[channel];
      db[channel] += dy[i];
    }
  }

  // Filters are [items, channels, ...] too, with an item for each slice of their gradient.
  [[nodiscard]] Sizes sizes(Role role, int64_t slices = 1) const {
    const int64_t inputs = role == Role::kOutput ? 1 : problem.group_inputs;
    const int64_t outputs = role == Role::kInput ? 1 : problem.group_outputs;
    Sizes sizes{role == Role::kTaps ? slices : problem.batch, problem.groups * inputs * outputs, 1,
                1, 1};
    for (int i = 0; i < problem.rank; ++i)
      sizes[5 - problem.rank + i] = problem.axes()[i].length(role);
    return sizes;
  }

  [[nodiscard]] Sizes gradient_sizes() const {
    Sizes all = sizes(Role::kInput);
    for (int i = 0; i < problem.rank; ++i) {
      if (padded[i]) all[5 - problem.rank + i] = problem.axes()[i].padded();
    }
    return all;
  }

  Problem problem;
  std::array<bool, kMaxRank> padded;
  HostTensor x{problem.dtype, sizes(Role::kInput), problem.channels_last};
  HostTensor w{problem.dtype, sizes(Role::kTaps)};
  HostTensor dy{problem.dtype, sizes(Role::kOutput), problem.channels_last};
  HostTensor bias{problem.dtype, {1, problem.groups* problem.group_outputs, 1, 1, 1}};
  std::vector<double> y = std::vector<double>(dy.size());
  std::vector<double> dx = std::vector<double>(count_of(gradient_sizes()));
  std::vector<double> dw = std::vector<double>(w.size());
  std::vector<double> db = std::vector<double>(bias.size());

 private:
  // `at` has the flat indices, over the axes so far, of input, tap, output and input's gradient.
  void convolve(int i, const std::array<int64_t, 4>& at) {
    if (i == problem.rank) {
      y[at[2]] += x_values_[at[0]] * w_values_[at[1]];
      dw[at[1]] += x_values_[at[0]] * dy_values_[at[2]];
      dx[at[3]] += dy_values_[at[2]] * w_values_[at[1]];
      return;
    }
    const Axis& axis = problem.axes()[i];
    for (int64_t output = 0; output < axis.outputs(); ++output) {
      for (int64_t tap = 0; tap < axis.taps; ++tap) {
        const int64_t slot = output * axis.stride + tap * axis.dilation;
        const int64_t position = slot - axis.before;
        const int64_t input = axis.repeats_samples() ? axis.source(position) : position;
        if (input < 0 || input >= axis.size) continue;
        convolve(i + 1, {at[0] * axis.size + input, at[1] * axis.taps + tap,
                         at[2] * axis.outputs() + output,
                         padded[i] ? at[3] * axis.padded() + slot : at[3] * axis.size + input});
      }
    }
  }

  std::vector<double> x_values_;
  std::vector<double> w_values_;
  std::vector<double> dy_values_;
};

}  // namespace halfwave
