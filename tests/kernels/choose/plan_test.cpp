// The planner, which needs no GPU.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <random>
#include <set>

#include "kernels/core/tables.h"
#include "kernels/plane/arrangement.h"
#include "kernels/plane/launch.h"
#include "kernels/plane/memory.h"
#include "tests/kernels/problems.h"

namespace halfwave {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr Device kSmallGpu{true, 86, 28, 99 << 10, 100 << 10};
constexpr Device kOldGpu{true, 75, 40, 64 << 10, 64 << 10};

Problem square(int64_t size, int64_t taps, Format dtype = kBf16) {
  return depthwise_planes(64, 128, same_axis(size, taps), same_axis(size, taps), dtype);
}

Problem cube(int64_t size, int64_t taps) {
  const Axis axis = same_axis(size, taps);
  return depthwise_volumes(2, 32, axis, axis, axis);
}

TEST_CASE("Formats are read by name") {
  CHECK(parse_format("e5m10") == kFp16);
  CHECK(parse_format("bf16") == kBf16);
  CHECK(Format{4, 3}.name() == "e4m3");
  CHECK(Format{4, 3}.largest() == 240);
  for (const char* wrong :
       {"", "fp8", "e4", "e4m", "e1m3", "e12m3", "e4m0", "e4m53", "e4m3x", "e-4m3"}) {
    CHECK_FALSE(parse_format(wrong));
  }
}

TEST_CASE("auto never simulates, and a named precision is honoured") {
  const auto choice = [](const Problem& problem, const char* precision, const char* algorithm,
                         const Device& device) {
    const Plan plan = plan_for(problem, precision, algorithm, device);
    return std::string(engine_name(plan.job.engine)) + ' ' + plan.job.precision.name();
  };
  CHECK(choice(square(56, 31), "auto", "auto", kH200) == "fused fp16");
  CHECK(choice(square(56, 31), "bf16", "auto", kH200) == "fused bf16");
  CHECK(choice(square(56, 31), "auto", "fft", kOldGpu) == "vendor fp32");
  CHECK(choice(square(56, 31), "auto", "fft", kHost) == "vendor fp32");
  CHECK(choice(square(56, 31, kFp32), "auto", "fft", kH200) == "fused fp32");
  CHECK(choice(square(56, 31, kFp64), "auto", "fft", kH200) == "staged fp64");
  CHECK(choice(square(56, 31, kFp64), "fp64", "fft", kH200) == "vendor fp64");
  CHECK(choice(square(2, 1), "auto", "auto", kH200) == "direct bf16");
  CHECK(choice(square(99, 1), "fp32", "auto", kH200) == "fused fp32");
  CHECK(choice(square(99, 131), "fp32", "auto", kH200) == "staged fp32");
  CHECK(choice(square(99, 131), "fp16", "auto", kH200) == "staged fp16");
  CHECK(choice(square(99, 31), "fp16", "vendor", kH200) == "vendor fp16");
  CHECK(choice(square(56, 31), "e4m3", "fft", kH200) == "simulated e4m3");
}

TEST_CASE(
    "In either layout fft takes the fused engine, and auto takes toeplitz for short filters") {
  Problem problem = GENERATE(square(56, 7), square(56, 31), cube(48, 7));
  problem.channels_last = GENERATE(false, true);
  CHECK(plan_for(problem, "auto", "fft").job.engine == Engine::kFused);
  CHECK(plan_for(problem, "auto", "auto").job.engine ==
        (problem.axes()[0].taps == 7 ? Engine::kToeplitz : Engine::kFused));
}

TEST_CASE("A named engine that cannot serve says why") {
  CHECK_THROWS_WITH(plan_for(square(65, 131), "auto", "fused"), ContainsSubstring("128 taps"));
  CHECK_THROWS_WITH(plan_for(cube(32, 21), "auto", "fused"), ContainsSubstring("in depth"));
  CHECK_THROWS_WITH(plan_for(square(8, 3), "fp16", "direct"), ContainsSubstring("own precision"));
  CHECK_THROWS_WITH(plan_for(square(8, 3), "fp16", "vendor", kHost),
                    ContainsSubstring("need a GPU"));
}

TEST_CASE("Every image and volume has kernels that fit the card, however it is aligned") {
  const Device device = GENERATE(kH200, kSmallGpu);
  Problem problem = GENERATE(square(1, 1), square(5, 101), square(64, 51), square(57, 7),
                             square(1000, 3), square(333, 101), cube(3, 7), cube(100, 11));
  problem.dtype = GENERATE(kBf16, kFp32);
  problem.channels_last = GENERATE(false, true);
  const Plan plan = plan_for(problem, kAutoForSignals, "fused", device);
  const bool joint = std::get<plane::Plan>(plan.family).tilings.joint_gradients;
  for (const auto& [made, pass] : {std::pair{Role::kOutput, PlanePass::forward()},
                                   {Role::kInput, {true, true, joint, true}},
                                   {Role::kTaps, {true, false, true, true}}}) {
    for (const int alignment : {problem.dtype.bytes(), 16}) {
      const auto launch = plan_plane({problem, plan.job.precision, pass, device, alignment},
                                     std::get<plane::Plan>(plan.family).tilings.making(made));
      REQUIRE(launch);
      CHECK(PlaneMemory(launch->kernel.shape).bytes <= device.shared_bytes_per_block);
      CHECK(launch->kernel.shape.threads() <= 1024);
    }
  }
}

PlaneLaunch forward_launch(const Problem& problem) {
  const Plan plan = plan_for(problem, "auto", "fused");
  return plan_plane({problem, plan.job.precision, {}, kH200},
                    std::get<plane::Plan>(plan.family).tilings.making(Role::kOutput))
      .value();
}

TEST_CASE("One item of a few channels is spread over the card") {
  Problem problem = GENERATE(square(512, 31), cube(96, 5));
  problem.batch = 1;
  problem.groups = 8;
  problem.channels_last = GENERATE(false, true);
  CHECK(forward_launch(problem).blocks() > kH200.multiprocessors * 3 / 4);
}

TEST_CASE("Varying sizes share kernels") {
  const int64_t taps = GENERATE(7, 31);
  std::mt19937 random(1);
  std::set<std::pair<std::vector<int>, std::vector<int>>> kernels;
  for (int image = 0; image < 200; ++image) {
    const Axis down = same_axis(120 + static_cast<int>(random() % 80), taps);
    const Axis across = same_axis(160 + static_cast<int>(random() % 174), taps);
    const KernelCall kernel = plane_call(forward_launch(depthwise_planes(2, 96, down, across)));
    kernels.emplace(kernel.shape, kernel.key);
  }
  CHECK(kernels.size() <= 25);
}

TEST_CASE("Planes of one size class share a kernel") {
  const auto kernel = [](int64_t rows, int64_t columns) {
    const Axis down = same_axis(rows, 17);
    return plane_call(forward_launch(depthwise_planes(8, 64, down, same_axis(columns, 17))));
  };
  for (int64_t size = 25; size < 32; size += 2) {
    CHECK(kernel(size, size).shape == kernel(32, 31).shape);
    CHECK(kernel(size, size).key == kernel(32, 31).key);
  }
}

TEST_CASE("A divisor is exact up to 2^31") {
  for (const int divisor : {1, 2, 3, 7, 641, 65537, (1 << 30) - 1, 1 << 30}) {
    for (const int number : {0, divisor - 1, divisor, 1000003, INT32_MAX - 1, INT32_MAX}) {
      int quotient = number;
      CHECK(Divisor(divisor).split(quotient) == number % divisor);
      CHECK(quotient == number / divisor);
    }
  }
}

TEST_CASE("Radices cover every length with little to spare") {
  for (int64_t length = 129; length < (1 << 23); length += length / 7) {
    const AxisPlan plan = plan_matrix_axes({.all_axes = {Axis{.size = length}}})[0];
    int64_t product = 2;
    for (int stage = 0; stage < plan.stages; ++stage) product *= plan.radices[stage];
    CHECK(product == plan.fft_size);
    CHECK(plan.fft_size >= length);
    CHECK(plan.fft_size < 1.25 * static_cast<double>(length));
  }
}

TEST_CASE("Every stage's matrix is orthogonal") {
  const AxisPlan plan{.fft_size = 480, .stages = 2, .radices = {20, 12}};
  const Matrix matrix = stage_matrix({}, plan, Role::kInput, GENERATE(0, 1));
  for (int a = 0; a < matrix.columns; ++a) {
    for (int b = 0; b <= a; ++b) {
      double dot = 0;
      for (int row = 0; row < matrix.rows; ++row) dot += matrix(row, a) * matrix(row, b);
      REQUIRE(std::abs(dot - (a == b ? 1 : 0)) < 1e-14);
    }
  }
}

}  // namespace
}  // namespace halfwave
