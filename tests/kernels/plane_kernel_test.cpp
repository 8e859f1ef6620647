// The plane kernel's own source, run on the CPU against direct convolution in float64.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstring>
#include <random>

#include "kernels/plan/plane_source.h"
#include "tests/kernels/emulator/launch.h"
#include "tests/kernels/emulator/ptx.h"
#include "tests/kernels/problems.h"

// After the emulator's ptx.h, which stands in for the GPU's.
#include "kernels/cuda/device/plane_kernel.cuh"
#include "kernels/cuda/device/round_kernel.cuh"

namespace halfwave {
namespace {

// Contiguous planes in the kernel's own type. They start as NaNs.
class Planes {
 public:
  Planes(Format dtype, int64_t items, int64_t channels, int64_t rows, int64_t columns)
      : dtype_(dtype),
        bytes_(items * channels * rows * columns * dtype.bytes(), 0xff),
        batch_{nullptr,
               channels * rows * columns,
               rows * columns,
               static_cast<int>(columns),
               static_cast<int>(rows),
               static_cast<int>(columns)} {}

  Planes(const Problem& problem, Role role, int64_t items, Format dtype)
      : Planes(dtype, items, problem.groups, problem.axes()[0].length(role),
               problem.axes()[1].length(role)) {}

  [[nodiscard]] int64_t size() const { return std::ssize(bytes_) / dtype_.bytes(); }

  double operator[](int64_t i) const {
    if (dtype_ == kFp32) return load_scalar<Scalar::kFp32>(bytes_.data(), i);
    return dtype_ == kFp16 ? load_scalar<Scalar::kFp16>(bytes_.data(), i)
                           : load_scalar<Scalar::kBf16>(bytes_.data(), i);
  }

  void fill_gaussian(std::mt19937& random, float scale) {
    const auto store = dtype_ == kFp32   ? store_scalar<Scalar::kFp32>
                       : dtype_ == kFp16 ? store_scalar<Scalar::kFp16>
                                         : store_scalar<Scalar::kBf16>;
    std::normal_distribution<float> gaussian(0, scale);
    for (int64_t i = 0; i < size(); ++i) store(bytes_.data(), i, gaussian(random));
  }

  PlaneBatch batch() {
    batch_.data = bytes_.data();
    return batch_;
  }

  // Where these hold several slices of the result, their sum is compared.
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
  Format dtype_;
  std::vector<unsigned char> bytes_;
  PlaneBatch batch_;
};

// Calls `visit(input, tap, output)` with the flat indices of each product along an axis.
template <class Visit>
void for_each_product(const Axis& axis, std::array<int64_t, 3> outer, Visit visit) {
  for (int64_t output = 0; output < axis.outputs(); ++output) {
    for (int64_t tap = 0; tap < axis.taps; ++tap) {
      const int64_t position = output * axis.stride + tap * axis.dilation - axis.before;
      const int64_t input = axis.repeats_samples() ? axis.source(position) : position;
      if (input < 0 || input >= axis.size) continue;
      visit(std::array{outer[0] * axis.size + input, outer[1] * axis.taps + tap,
                       outer[2] * axis.outputs() + output});
    }
  }
}

struct Case {
  const char* name;
  Problem problem;
  const char* precision;
  double limit;
  float input_scale = 1;
  PlanePass backward{true, true, true, true};
  int slices = 1;
};

class Run {
 public:
  explicit Run(const Case& tested) : case_(tested) {
    std::mt19937 random(1);
    x_.fill_gaussian(random, tested.input_scale);
    w_.fill_gaussian(random, 1);
    dy_.fill_gaussian(random, 1);
    bias_.fill_gaussian(random, tested.input_scale);
    convolve_directly();
  }

  void check_forward() {
    Planes y(problem_, Role::kOutput, problem_.batch, problem_.dtype);
    PlaneArguments arguments;
    arguments.source = x_.batch();
    arguments.result = y.batch();
    arguments.bias = bias_.batch().data;
    launch(plan(PlanePass::forward()), arguments);
    CHECK(y.relative_error(y_) < case_.limit);
  }

  void check_backward() {
    const PlaneLaunch planned = plan(case_.backward);
    const Format parts = planned.slices == 1 ? problem_.dtype : kFp32;
    Planes dx(problem_, Role::kInput, problem_.batch, problem_.dtype);
    Planes dw(problem_, Role::kTaps, planned.slices, parts);
    Planes db(parts, planned.slices, problem_.groups, 1, 1);
    PlaneArguments arguments;
    arguments.source = dy_.batch();
    arguments.input = x_.batch();
    arguments.result = dx.batch();
    arguments.grad_taps = dw.batch();
    arguments.grad_bias = db.batch().data;
    launch(planned, arguments);
    if (case_.backward.result) CHECK(dx.relative_error(dx_) < case_.limit);
    if (case_.backward.grad_taps) CHECK(dw.relative_error(dw_) < case_.limit);
    if (case_.backward.grad_bias) CHECK(db.relative_error(db_) < case_.limit);
  }

 private:
  [[nodiscard]] PlaneLaunch plan(PlanePass pass) const {
    const Plan fused = plan_for(problem_, case_.precision, "fused");
    return {plan_plane(problem_, fused, pass, kH100).kernel, case_.slices,
            case_.slices * problem_.groups};
  }

  void launch(const PlaneLaunch& planned, PlaneArguments arguments) {
    arguments.taps = w_.batch();
    arguments.batch = static_cast<int>(problem_.batch);
    arguments.channels = static_cast<int>(problem_.groups);
    arguments.slices = planned.slices;
    const PlaneShape& shape = planned.kernel.shape;
    emulator::launch(plane_source(planned.kernel), planned.blocks, shape.threads(),
                     shape.shared_bytes(), &arguments);
  }

  void convolve_directly() {
    using Indices = std::array<int64_t, 3>;
    for (int64_t plane = 0; plane < problem_.batch * problem_.groups; ++plane) {
      for_each_product(problem_.axes()[0], {plane, plane % problem_.groups, plane},
                       [&](Indices rows) {
                         for_each_product(problem_.axes()[1], rows, [&](Indices at) {
                           y_[at[2]] += x_[at[0]] * w_[at[1]];
                           dx_[at[0]] += dy_[at[2]] * w_[at[1]];
                           dw_[at[1]] += x_[at[0]] * dy_[at[2]];
                         });
                       });
    }
    for (int64_t i = 0; i < dy_.size(); ++i) {
      const int64_t channel = i / problem_.plane_size(Role::kOutput) % problem_.groups;
      y_[i] += bias_[channel];
      db_[channel] += dy_[i];
    }
  }

  const Case& case_;
  const Problem& problem_ = case_.problem;
  Planes x_{problem_, Role::kInput, problem_.batch, problem_.dtype};
  Planes w_{problem_, Role::kTaps, 1, problem_.dtype};
  Planes dy_{problem_, Role::kOutput, problem_.batch, problem_.dtype};
  Planes bias_{problem_.dtype, 1, problem_.groups, 1, 1};
  std::vector<double> y_ = std::vector<double>(dy_.size());
  std::vector<double> dx_ = std::vector<double>(x_.size());
  std::vector<double> dw_ = std::vector<double>(w_.size());
  std::vector<double> db_ = std::vector<double>(bias_.size());
};

void check(const Case& tested) {
  INFO(tested.name);
  Run run(tested);
  run.check_forward();
  run.check_backward();
}

TEST_CASE("The emulated plane kernel is right with one warp a plane") {
  check(GENERATE(
      Case{"odd", depthwise_planes(9, 2, same_axis(7, 13), same_axis(7, 13)), "fp16", 4e-3, 1e-20F},
      Case{"sliced",
           depthwise_planes(11, 2, same_axis(14, 13), same_axis(14, 6), kFp16),
           "fp16",
           2e-3,
           1,
           {true, true, true, true},
           2},
      Case{"bf16 operands",
           depthwise_planes(2, 2, same_axis(9, 3), same_axis(12, 5), kFp32),
           "bf16",
           1e-2,
           1e30F,
           {true, false, true, false}}));
}

TEST_CASE("The emulated plane kernel is right with a team of warps a plane") {
  check(GENERATE(
      Case{"large", depthwise_planes(4, 2, same_axis(56, 31), same_axis(56, 31)), "fp16", 4e-3},
      Case{"rectangular",
           depthwise_planes(5, 2, same_axis(37, 5), same_axis(28, 29), kFp32),
           "fp16",
           2e-3,
           1,
           {true, true, false, true}}));
}

TEST_CASE("The emulated plane kernel keeps fp32's accuracy with split operands") {
  check(GENERATE(Case{"one warp", depthwise_planes(5, 2, same_axis(7, 7), same_axis(7, 7), kFp32),
                      "fp32", 2e-6},
                 Case{"a team", depthwise_planes(3, 1, same_axis(28, 29), same_axis(40, 13), kFp32),
                      "fp32", 2e-6, 1e-30F}));
}

TEST_CASE("The emulated plane kernel is right with strides, dilation and padding modes") {
  check(GENERATE(
      Case{"strided", depthwise_planes(3, 2, {30, 5, 2, 3, 4, 4}, {33, 4, 3, 1, 0, 7}, kFp16),
           "fp16", 2e-3},
      Case{"reflected and replicated",
           depthwise_planes(3, 2, {10, 7, 1, 1, 6, 0, PaddingMode::kReflect},
                            {12, 9, 1, 2, 8, 8, PaddingMode::kReplicate}, kFp16),
           "fp16", 2e-3}));
}

}  // namespace
}  // namespace halfwave
