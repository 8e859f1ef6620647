// The line kernels' own source, run on the CPU against direct convolution in float64.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <random>

#include "kernels/plan/line_schedule.h"
#include "tests/kernels/emulator/launch.h"
#include "tests/kernels/emulator/ptx.h"

// After the emulator's ptx.h, which stands in for the GPU's.
#include "kernels/cuda/device/line_kernel.cuh"
#include "kernels/cuda/device/line_pass.cuh"

namespace halfwave {
namespace {

// Contiguous lines in the kernel's own type. They start as NaNs.
class Values {
 public:
  Values(Format dtype, int64_t items, int64_t channels, int64_t length)
      : words_(divide_up(items * channels * length * dtype.bytes(), 4), ~0U),
        size_(items * channels * length),
        tensor_{words_.data(), channels * length, length, dtype} {}

  [[nodiscard]] const LineTensor& tensor() const { return tensor_; }

  double operator[](int64_t i) const {
    if (tensor_.dtype == kFp32) return std::bit_cast<float>(words_[i]);
    const Word half = words_[i / 2] >> (i % 2 * 16) & 0xffff;
    return tensor_.dtype == kFp16 ? ptx::widen<Scalar::kFp16>(half)
                                  : ptx::widen<Scalar::kBf16>(half);
  }

  std::vector<double> fill_gaussian(std::mt19937& random, float scale) {
    std::normal_distribution<float> gaussian(0, scale);
    const auto pack = tensor_.dtype == kFp16 ? ptx::pack<Scalar::kFp16> : ptx::pack<Scalar::kBf16>;
    for (Word& word : words_) {
      const float first = gaussian(random);
      word = tensor_.dtype == kFp32 ? std::bit_cast<Word>(first) : pack(first, gaussian(random));
    }
    std::vector<double> values(size_);
    for (int64_t i = 0; i < size_; ++i) values[i] = (*this)[i];
    return values;
  }

  // Where these hold several slices of the result, their sum is compared.
  [[nodiscard]] double relative_error(const std::vector<double>& exact) const {
    double error = 0;
    double norm = 0;
    for (int64_t i = 0; i < std::ssize(exact); ++i) {
      double value = 0;
      for (int64_t at = i; at < size_; at += std::ssize(exact)) value += (*this)[at];
      error = std::hypot(error, value - exact[i]);
      norm = std::hypot(norm, exact[i]);
    }
    return error / norm;
  }

 private:
  std::vector<Word> words_;
  int64_t size_;
  LineTensor tensor_;
};

struct Case {
  const char* name;
  int64_t batch;
  int64_t channels;
  Axis axis;
  Format dtype;
  std::vector<int> stages;  // That the planner must choose, unless they are forced.
  Format precision = kFp16;
  float input_scale = 1;
  int multiprocessors = 1;
  int64_t workspace_limit = int64_t{1} << 30;
  std::optional<LineRadices> forced{};
};

Axis causal(int64_t size, int64_t taps) { return {size, taps, 1, 1, taps - 1, 0}; }

class Trial {
 public:
  explicit Trial(const Case& tested) : case_(tested) {
    problem_.all_axes[0] = axis_;
    device_.multiprocessors = tested.multiprocessors;
    plan_ = plan_line(problem_, tested.precision, device_);
    if (tested.forced) plan_ = {*tested.forced, plan_.operand, plan_.delay, plan_.shift, 0};
    CHECK(plan_.radices.stages() == tested.stages);
    convolve_directly();
  }

  void check_forward() const {
    const Values y(case_.dtype, case_.batch, case_.channels, axis_.outputs());
    run(schedule({}), {.source = x_.tensor(),
                       .result = y.tensor(),
                       .taps = w_.tensor(),
                       .bias = bias_.tensor().data});
    CHECK(y.relative_error(y_) < limit());
  }

  void check_backward() const {
    const LineSchedule backward = schedule({true, true, true});
    const Values dx(case_.dtype, case_.batch, case_.channels, axis_.size);
    const Values dw(backward.slices() == 1 ? case_.dtype : kFp32, backward.slices(), case_.channels,
                    axis_.taps);
    run(backward, {dy_.tensor(), dx.tensor(), x_.tensor(), w_.tensor(), dw.tensor()});
    CHECK(dx.relative_error(dx_) < limit());
    CHECK(dw.relative_error(dw_) < limit());
  }

 private:
  [[nodiscard]] double limit() const {
    if (case_.precision == kBf16) return 1e-2;
    if (case_.precision == kFp32) return 2e-6;
    return case_.dtype == kBf16 ? 2.1e-3 : 1.2e-3;
  }

  [[nodiscard]] LineSchedule schedule(LineGoal goal) const {
    return {problem_, plan_, goal, device_, case_.workspace_limit};
  }

  static void run(const LineSchedule& schedule, LineTensors tensors) {
    std::vector<Word> workspace(schedule.workspace_bytes() / 4, ~0U);
    tensors.workspace = workspace.data();
    schedule.run(tensors, [](const LineLaunch& launch) {
      emulator::launch(launch.kernel.source(), launch.blocks, launch.kernel.threads(),
                       launch.kernel.shared_bytes(), &launch.arguments);
    });
  }

  void convolve_directly() {
    std::mt19937 random(1);
    const std::vector<double> x = x_.fill_gaussian(random, case_.input_scale);
    const std::vector<double> w = w_.fill_gaussian(random, 1);
    const std::vector<double> dy = dy_.fill_gaussian(random, 1);
    const std::vector<double> bias = bias_.fill_gaussian(random, case_.input_scale);
    y_.resize(dy.size());
    dx_.resize(x.size());
    dw_.resize(w.size());
    for (int64_t output = 0; output < std::ssize(dy); ++output) {
      const int64_t line = output / axis_.outputs();
      const int64_t first = output % axis_.outputs() - axis_.before;
      y_[output] = bias[line % case_.channels];
      for (int64_t j = std::max<int64_t>(-first, 0); j < std::min(axis_.taps, axis_.size - first);
           ++j) {
        const int64_t input = line * axis_.size + first + j;
        const int64_t tap = line % case_.channels * axis_.taps + j;
        y_[output] += x[input] * w[tap];
        dx_[input] += dy[output] * w[tap];
        dw_[tap] += dy[output] * x[input];
      }
    }
  }

  const Case& case_;
  const Axis& axis_ = case_.axis;
  Problem problem_{.batch = case_.batch, .groups = case_.channels, .dtype = case_.dtype};
  Device device_ = kH100;
  LinePlan plan_;
  Values x_{case_.dtype, case_.batch, case_.channels, axis_.size};
  Values w_{case_.dtype, 1, case_.channels, axis_.taps};
  Values dy_{case_.dtype, case_.batch, case_.channels, axis_.outputs()};
  Values bias_{case_.dtype, 1, case_.channels, 1};
  std::vector<double> y_, dx_, dw_;
};

TEST_CASE("The line kernels match direct convolution, forward and backward") {
  // clang-format off
  const Case tested = GENERATE(values<Case>({
      {"teams with several slices", 3, 19, causal(256, 256), kBf16, {16, 16}, kFp16, 1e-20F},
      {"a filter longer than the input", 2, 2, causal(5, 128), kFp16, {16, 16}},
      {"misaligned tiles", 2, 2, {1413, 37, 1, 1, 18, 18}, kBf16, {16, 16}, kFp16, 1e20F},
      {"aligned tiles, and more padding than taps", 1, 2, {1200, 24, 1, 1, 39, 24}, kFp32, {16, 16}},
      {"split operands", 2, 2, causal(1024, 1024), kFp32, {32, 32}, kFp32},
      {"bf16 operands, and both halves", 2, 1, {504, 504, 1, 1, 503, 503}, kBf16, {16, 32}, kBf16},
      {"eight warps", 3, 3, causal(2047, 2047), kFp16, {8, 16, 16}},
      {"sixteen warps", 2, 2, {4096, 8191, 1, 1, 4095, 4095}, kBf16, {16, 16, 16}},
      {"a kernel for each gradient", 2, 1, causal(8192, 8192), kBf16, {16, 16, 32}},
      {"a pass, a channel at a time", 2, 2, causal(4001, 4001), kFp16, {16, 16, 16}, kFp16, 1, 2, 1,
       LineRadices{{16, 1}}},
  }));
  // clang-format on
  CAPTURE(tested.name);
  const Trial trial(tested);
  trial.check_forward();
  trial.check_backward();
}

TEST_CASE("A line goes through two passes") {
  Case tested{"two passes", 1, 1, causal(100000, 40), kFp16, {16, 16, 16, 16}};
  tested.forced = LineRadices{{16, 16}};
  Trial(tested).check_forward();
}

}  // namespace
}  // namespace halfwave
