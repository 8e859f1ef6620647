#include "tests/kernels/cpu/harness.h"

#include <algorithm>
#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstring>

namespace halfwave {
namespace {

// Bytes that start as NaNs, between two guards.
class Memory {
 public:
  explicit Memory(int64_t size) : size_(size), bytes_(size + 3 * kGuard, kFill) {}

  std::byte* data() {
    return bytes_.data() + 2 * kGuard - reinterpret_cast<uintptr_t>(bytes_.data()) % kGuard;
  }

  bool guards_hold() {
    return std::count(data() - kGuard, data(), kFill) == kGuard &&
           std::count(data() + size_, data() + size_ + kGuard, kFill) == kGuard;
  }

 private:
  static constexpr int64_t kGuard = 256;
  static constexpr std::byte kFill{0xff};

  int64_t size_;
  std::vector<std::byte> bytes_;
};

double rounded(double value, Format dtype) { return dtype.rounding<double>()(value); }

PerAxis extents_of(const Problem& problem, Role role) {
  PerAxis sizes{1, 1, 1};
  for (int i = 0; i < problem.rank; ++i) {
    sizes[kMaxRank - problem.rank + i] = problem.axes()[i].length(role);
  }
  return sizes;
}

class Array {
 public:
  Array(const Problem& problem, int64_t items, int64_t channels, PerAxis sizes)
      : dtype_(problem.dtype),
        tensor_(cpu::contiguous_floats(nullptr, items, channels, sizes)),
        memory_(items * tensor_.item_stride * dtype_.bytes()) {
    tensor_.data = memory_.data();
    tensor_.element = dtype_ == kFp32   ? Scalar::kFp32
                      : dtype_ == kFp16 ? Scalar::kFp16
                                        : Scalar::kBf16;
    if (!problem.channels_last) return;
    tensor_.channel_stride = 1;
    for (int64_t& stride : tensor_.strides) stride *= channels;
  }

  [[nodiscard]] const TensorView& tensor() const { return tensor_; }

  const TensorView& holding(const std::vector<double>& values) {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const uint32_t bits = encode(rounded(values[i], dtype_));
      std::memcpy(address(i), &bits, dtype_.bytes());
    }
    return tensor_;
  }

  std::vector<double> values() {
    CHECK(memory_.guards_hold());
    std::vector<double> all(tensor_.items * tensor_.item_stride);
    for (int64_t i = 0; i < std::ssize(all); ++i) {
      uint32_t bits = 0;
      std::memcpy(&bits, address(i), dtype_.bytes());
      all[i] = decode(bits);
    }
    return all;
  }

 private:
  [[nodiscard]] std::byte* address(int64_t i) const {
    const int64_t plane = i / tensor_.plane_size();
    return tensor_.plane(plane / tensor_.channels, plane % tensor_.channels) +
           i % tensor_.plane_size() * tensor_.strides[2] * dtype_.bytes();
  }

  // fp16's bits are some of those of a float that is 2^112 times smaller.
  [[nodiscard]] uint32_t encode(double value) const {
    const auto bits =
        std::bit_cast<uint32_t>(static_cast<float>(dtype_ == kFp16 ? value * 0x1p-112 : value));
    if (dtype_ == kFp16) return (bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff);
    return dtype_ == kBf16 ? bits >> 16 : bits;
  }

  [[nodiscard]] double decode(uint32_t bits) const {
    if (dtype_ != kFp16) return std::bit_cast<float>(dtype_ == kBf16 ? bits << 16 : bits);
    const uint32_t special = (bits & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
    return std::bit_cast<float>((bits & 0x8000) << 16 | (bits & 0x7fff) << 13 | special) * 0x1p112;
  }

  Format dtype_;
  TensorView tensor_;
  Memory memory_;
};

// The places in their planes of an input, a tap and an output that meet.
using Meeting = std::array<int64_t, 3>;

std::vector<Meeting> meetings(const Problem& problem) {
  std::vector<Meeting> all{{0, 0, 0}};
  for (const Axis& axis : problem.axes()) {
    std::vector<Meeting> longer;
    for (const auto& [x, w, y] : all) {
      for (int64_t output = 0; output < axis.outputs(); ++output) {
        for (int64_t tap = 0; tap < axis.taps; ++tap) {
          const int64_t position = output * axis.stride + tap * axis.dilation - axis.before;
          if (!axis.repeats_samples() && (position < 0 || position >= axis.size)) continue;
          longer.push_back({x * axis.size + axis.source(position), w * axis.taps + tap,
                            y * axis.outputs() + output});
        }
      }
    }
    all = std::move(longer);
  }
  return all;
}

}  // namespace

CpuCase::CpuCase(const Problem& problem, std::mt19937& random) : problem_(problem) {
  const auto gaussian = [&](int64_t count) {
    std::vector<double> values(count);
    for (double& value : values) value = std::normal_distribution<double>()(random);
    return values;
  };
  const int64_t outputs = problem.groups * problem.group_outputs;
  input = gaussian(problem.batch * problem.groups * problem.group_inputs *
                   problem.plane_size(Role::kInput));
  weight = gaussian(outputs * problem.group_inputs * problem.plane_size(Role::kTaps));
  bias = gaussian(outputs);
  grad_output = gaussian(problem.batch * outputs * problem.plane_size(Role::kOutput));
}

CpuResultValues CpuCase::run(const cpu::Plan& plan, int threads) const {
  const Problem& problem = problem_;
  const int64_t outputs = problem.groups * problem.group_outputs;
  const auto four_arrays = [&] {
    return std::array{
        Array(problem, problem.batch, outputs, extents_of(problem, Role::kOutput)),
        Array(problem, problem.batch, problem.groups * problem.group_inputs,
              extents_of(problem, Role::kInput)),
        Array(problem, outputs, problem.group_inputs, extents_of(problem, Role::kTaps)),
        Array(problem, 1, outputs, {1, 1, 1})};
  };
  auto [dy, x, w, b] = four_arrays();
  auto [y, dx, dw, db] = four_arrays();
  if (cpu::skips_inputs(problem, plan)) dx.holding(std::vector<double>(input.size()));

  // The workers take turns, last first.
  const cpu::Threads pool{threads, [](int workers, const std::function<void(int)>& work) {
                            while (workers > 0) work(--workers);
                          }};
  Memory forward(plan.workspace(problem, plan.forward, threads));
  cpu::convolve({problem, plan, pool, forward.data()},
                {x.holding(input), w.holding(weight), b.holding(bias), y.tensor()});
  Memory backward(plan.workspace(problem, plan.backward, threads));
  cpu::convolve_backward(
      {problem, plan, pool, backward.data()},
      {dy.holding(grad_output), x.tensor(), w.tensor(), dx.tensor(), dw.tensor(), db.tensor()});
  CHECK((forward.guards_hold() && backward.guards_hold()));
  return {y.values(), dx.values(), dw.values(), db.values()};
}

CpuResultValues CpuCase::reference() const {
  std::array operands{grad_output, input, weight, bias};
  CpuResultValues results;
  for (size_t i = 0; i < operands.size(); ++i) {
    for (double& value : operands[i]) value = rounded(value, problem_.dtype);
    results[i].resize(operands[i].size());
  }
  const auto& [dy, x, w, b] = operands;
  auto& [y, dx, dw, db] = results;
  const std::vector<Meeting> all = meetings(problem_);
  const int64_t inputs = problem_.group_inputs;
  const int64_t outputs = std::ssize(b);
  const int64_t samples = problem_.plane_size(Role::kOutput);
  for (int64_t plane = 0; plane < problem_.batch * outputs; ++plane) {
    const int64_t first_y = plane * samples;
    for (int64_t i = first_y; i < first_y + samples; ++i) {
      y[i] = b[plane % outputs];
      db[plane % outputs] += dy[i];
    }
    for (int64_t channel = 0; channel < inputs; ++channel) {
      const int64_t first_x =
          (plane / problem_.group_outputs * inputs + channel) * problem_.plane_size(Role::kInput);
      const int64_t first_w =
          (plane % outputs * inputs + channel) * problem_.plane_size(Role::kTaps);
      for (const auto& [at_x, at_w, at_y] : all) {
        y[first_y + at_y] += x[first_x + at_x] * w[first_w + at_w];
        dx[first_x + at_x] += dy[first_y + at_y] * w[first_w + at_w];
        dw[first_w + at_w] += dy[first_y + at_y] * x[first_x + at_x];
      }
    }
  }
  return results;
}

double relative_error(const std::vector<double>& actual, const std::vector<double>& exact) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    error += (actual[i] - exact[i]) * (actual[i] - exact[i]);
    size += exact[i] * exact[i];
  }
  return std::sqrt(size > 0 ? error / size : error);
}

}  // namespace halfwave
