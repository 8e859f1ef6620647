// The line kernels' own source, run on the CPU against direct convolution in float64.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <random>

#include "kernels/line/launch.h"
#include "tests/kernels/emulator/launch.h"
#include "tests/kernels/emulator/ptx.h"
#include "tests/kernels/line/problems.h"

// After the emulator's ptx.h, which stands in for the GPU's.
#include "kernels/line/kernel.cuh"
#include "kernels/line/pass.cuh"
#include "kernels/line/peaks.cuh"

namespace halfwave {
namespace {

// Contiguous or transposed lines in the kernel's own type. They start as NaNs.
class Values {
 public:
  Values(Format dtype, int64_t items, int64_t channels, int64_t length, bool transposed = false)
      : words_(divide_up(items * channels * length * dtype.bytes(), 4), ~0U),
        size_(items * channels * length),
        length_(length),
        tensor_{.data = reinterpret_cast<std::byte*>(words_.data()),
                .element = scalar_of(dtype),
                .sizes = {1, 1, length},
                .item_stride = channels * length,
                .channel_stride = length,
                .strides = {0, 0, 1}} {
    if (!transposed) return;
    tensor_.channel_stride = 1;
    tensor_.strides[2] = channels;
  }

  [[nodiscard]] const TensorView& tensor() const { return tensor_; }

  double operator[](int64_t i) const {
    const int64_t within = i % tensor_.item_stride;
    i += within / length_ * tensor_.channel_stride + within % length_ * tensor_.strides[2] - within;
    if (tensor_.element == Scalar::kFp32) return std::bit_cast<float>(words_[i]);
    const Word half = words_[i / 2] >> (i % 2 * 16) & 0xffff;
    return tensor_.element == Scalar::kFp16 ? ptx::widen<Scalar::kFp16>(half)
                                            : ptx::widen<Scalar::kBf16>(half);
  }

  [[nodiscard]] LineTensor gated_by(const Values& gate, bool gated) const {
    return {tensor_, gated ? gate.tensor_ : TensorView{}};
  }

  std::vector<double> fill_gaussian(std::mt19937& random, float scale) {
    std::normal_distribution<float> gaussian(0, scale);
    const auto pack =
        tensor_.element == Scalar::kFp16 ? ptx::pack<Scalar::kFp16> : ptx::pack<Scalar::kBf16>;
    for (Word& word : words_) {
      const float first = gaussian(random);
      word = tensor_.element == Scalar::kFp32 ? std::bit_cast<Word>(first)
                                              : pack(first, gaussian(random));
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
  int64_t length_;
  TensorView tensor_;
};

struct Case {
  const char* name;
  int64_t batch;
  int64_t channels;
  Axis axis;
  Format dtype;
  LineRadices radices;
  Format precision = kFp16;
  float input_scale = 1;
  bool gated = false;
  Device device = kH200;
};

Axis causal(int64_t size, int64_t taps) { return {size, taps, 1, 1, taps - 1, 0}; }

class Trial {
 public:
  explicit Trial(const Case& tested, bool transposed = false)
      : case_(tested), transposed_(transposed) {
    problem_.all_axes[0] = axis_;
    device_.multiprocessors = 1;
    plan_ = place_line(axis_, tested.radices, tested.precision).value();
    plan_.lone = plan_.staged() && plan_.step == 0 && tested.batch == 1;
    convolve_directly();
  }

  void check_forward() const {
    const Values y = lines(axis_.outputs());
    run(schedule({}), {.source = x_.gated_by(pregate_, case_.gated),
                       .result = y.gated_by(postgate_, case_.gated),
                       .taps = {w_.tensor()},
                       .bias = bias_.tensor().data});
    CHECK(y.relative_error(y_) < limit());
  }

  void check_backward() const {
    const LineSchedule backward = schedule({true, true, true});
    const Values dx = lines(plain_line(axis_).size);
    const Values dw(backward.slices() == 1 ? case_.dtype : kFp32, backward.slices(), case_.channels,
                    axis_.taps);
    const Values second_output = lines(axis_.size);
    LineTensor result = dx.gated_by(pregate_, case_.gated);
    if (case_.gated) {
      result.second_output = second_output.tensor();
      result.second_gate = x_.tensor();
    }
    run(backward, {dy_.gated_by(postgate_, case_.gated),
                   result,
                   x_.gated_by(pregate_, case_.gated),
                   {w_.tensor()},
                   {dw.tensor()}});
    if (case_.gated) CHECK(second_output.relative_error(grad_pregate_) < limit());
    CHECK(dx.relative_error(dx_) < limit());
    CHECK(dw.relative_error(dw_) < limit());
  }

 private:
  [[nodiscard]] double limit() const {
    if (case_.precision == kBf16) return 1e-2;
    if (case_.precision == kFp32) return 2e-6;
    return case_.dtype == kBf16 ? 2.1e-3 : 1.2e-3;
  }

  [[nodiscard]] Values lines(int64_t length) const {
    return {case_.dtype, case_.batch, case_.channels, length, transposed_};
  }

  // With no room, the passes take a channel at a time. A channel transpose needs several.
  [[nodiscard]] LineSchedule schedule(LineGoal goal) const {
    return {problem_, plan_, goal, device_, transposed_ ? 1 << 30 : 1};
  }

  static void run(const LineSchedule& schedule, LineTensors tensors) {
    std::vector<Word> workspace(schedule.workspace_bytes() / 4, ~0U);
    tensors.workspace = workspace.data();
    schedule.run(tensors, emulator::launch);
  }

  void convolve_directly() {
    std::mt19937 random(1);
    const std::vector<double> x = x_.fill_gaussian(random, case_.input_scale);
    const std::vector<double> w = w_.fill_gaussian(random, 1);
    const std::vector<double> dy = dy_.fill_gaussian(random, 1);
    const std::vector<double> bias = bias_.fill_gaussian(random, case_.input_scale);
    const auto gate = [&](Values& values, size_t size) {
      return case_.gated ? values.fill_gaussian(random, 1) : std::vector<double>(size, 1);
    };
    const std::vector<double> pre = gate(pregate_, x.size());
    const std::vector<double> post = gate(postgate_, dy.size());
    y_.resize(dy.size());
    // The kernels leave the folding of the padding's gradient to their caller.
    const int64_t padded = plain_line(axis_).size;
    dx_.resize(case_.batch * case_.channels * padded);
    grad_pregate_.resize(x.size());
    dw_.resize(w.size());
    for (int64_t output = 0; output < std::ssize(dy); ++output) {
      const int64_t line = output / axis_.outputs();
      const double gradient = dy[output] * post[output];
      y_[output] = bias[line % case_.channels] * post[output];
      for (int64_t j = 0; j < axis_.taps; ++j) {
        const int64_t position = output % axis_.outputs() * axis_.stride + j * axis_.dilation;
        int64_t sample = position - axis_.before;
        if (axis_.repeats_samples()) sample = axis_.source(sample);
        if (sample < 0 || sample >= axis_.size) continue;
        const int64_t input = line * axis_.size + sample;
        const int64_t tap = line % case_.channels * axis_.taps + j;
        y_[output] += x[input] * pre[input] * w[tap] * post[output];
        dx_[folds_line(axis_) ? line * padded + position : input] += gradient * w[tap] * pre[input];
        grad_pregate_[input] += gradient * w[tap] * x[input];
        dw_[tap] += gradient * x[input] * pre[input];
      }
    }
  }

  const Case& case_;
  bool transposed_;
  const Axis& axis_ = case_.axis;
  Problem problem_{.batch = case_.batch, .groups = case_.channels, .dtype = case_.dtype};
  Device device_ = case_.device;
  line::Plan plan_;
  Values x_ = lines(axis_.size);
  Values w_{case_.dtype, 1, case_.channels, axis_.taps};
  Values dy_ = lines(axis_.outputs());
  Values bias_{case_.dtype, 1, case_.channels, 1};
  Values pregate_ = lines(axis_.size);
  Values postgate_ = lines(axis_.outputs());
  std::vector<double> y_, dx_, dw_, grad_pregate_;
};

TEST_CASE("The line kernels match direct convolution, forward and backward") {
  // clang-format off
  const Case tested = GENERATE(values<Case>({
      {"warp groups with several slices", 3, 19, causal(256, 256), kBf16, {}, kFp16, 1e-20F},
      {"misaligned tiles, and more padding than taps", 2, 2, {1413, 37, 1, 1, 50, 18}, kBf16,
       {.across = 32}, kBf16, 1e20F},
      {"split operands", 2, 1, causal(1024, 1024), kFp32, {.down = 32, .across = 32}, kFp32},
      {"a warp group, circular, with gates", 2, 2, {1000, 904, 1, 1, 903, 0, PaddingMode::kCircular},
       kFp16, {.group_warps = 8}, kFp16, 1, true},
      {"a pass, with gates", 1, 2, causal(4001, 301), kFp16, {.passes = {16, 1}}, kFp16, 1, true},
      {"reflected, strided and dilated", 2, 2, {1201, 21, 3, 2, 17, 30, PaddingMode::kReflect},
       kFp16, {}},
  }));
  // clang-format on
  CAPTURE(tested.name);
  const Trial trial(tested);
  trial.check_forward();
  trial.check_backward();
}

TEST_CASE("A long line's plan for a card with 99 KB a block is right") {
  const Device small{true, 89, 24, 99 << 10, 100 << 10};
  const Problem problem = causal_lines(1, 1, 32768, 32768);
  const LineRadices radices = plan_line(problem, kFp16, small).radices;
  const Case tested{"", 1, 1, problem.axes()[0], problem.dtype, radices, kFp16, 1, false, small};
  Trial(tested).check_forward();
}

TEST_CASE("The line kernels read and write transposed views in place") {
  // clang-format off
  const Case tested = GENERATE(values<Case>({
      {"pairs of channels, and a part of a group", 2, 10, causal(150, 20), kBf16, {}},
      {"a cluster, with gates", 2, 8, causal(1100, 9), kFp16, {.group_warps = 8}, kFp16, 1, true},
      {"an odd number of channels, in a pass", 1, 9, causal(600, 9), kFp16, {.passes = {16, 1}}},
      {"two warp groups, with no cluster", 2, 10, causal(1100, 9), kBf16, {.group_warps = 8}, kFp16, 1,
       false, {true, 80, 108, 163 << 10, 164 << 10}},
  }));
  // clang-format on
  CAPTURE(tested.name);
  const Trial trial(tested, true);
  trial.check_forward();
  if (tested.radices.points() == 256) trial.check_backward();
}

}  // namespace
}  // namespace halfwave
