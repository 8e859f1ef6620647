// The planner, which needs no GPU.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <set>

#include "kernels/plan/plane_plan.h"
#include "kernels/plan/tables.h"
#include "tests/kernels/problems.h"

namespace halfwave {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr Device kSmallGpu{true, 86, 28, 99 << 10, 100 << 10};
constexpr Device kOldGpu{true, 75, 40, 64 << 10, 64 << 10};

Problem square(int64_t size, int64_t taps, Format dtype = kBf16) {
  return depthwise_planes(64, 128, same_axis(size, taps), same_axis(size, taps), dtype);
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
    return std::string(engine_name(plan.engine)) + ' ' + plan.precision.name();
  };
  CHECK(choice(square(56, 31), "auto", "auto", kH100) == "fused fp16");
  CHECK(choice(square(56, 31), "bf16", "auto", kH100) == "fused bf16");
  CHECK(choice(square(56, 31), "auto", "fft", kOldGpu) == "vendor fp32");
  CHECK(choice(square(56, 31), "auto", "fft", kHost) == "vendor fp32");
  CHECK(choice(square(56, 31, kFp32), "auto", "fft", kH100) == "fused fp32");
  CHECK(choice(square(56, 31, kFp64), "auto", "fft", kH100) == "vendor fp64");
  CHECK(choice(square(56, 1), "auto", "auto", kH100) == "direct bf16");
  CHECK(choice(square(99, 1), "fp32", "auto", kH100) == "vendor fp32");
  CHECK(choice(square(99, 31), "fp16", "auto", kH100) == "simulated fp16");
  CHECK(choice(square(99, 31), "fp16", "vendor", kH100) == "vendor fp16");
  CHECK(choice(square(56, 31), "e4m3", "fft", kH100) == "simulated e4m3");
}

TEST_CASE("auto counts the copies that a channels-last tensor needs") {
  const auto engine = [](int64_t taps, bool channels_last) {
    Problem problem = square(56, taps);
    problem.channels_last = channels_last;
    return plan_for(problem, "auto", "auto").engine;
  };
  CHECK(engine(7, false) == Engine::kFused);
  CHECK(engine(7, true) == Engine::kDirect);
  CHECK(engine(31, true) == Engine::kFused);
}

TEST_CASE("A named engine that cannot serve says why") {
  CHECK_THROWS_WITH(plan_for(square(65, 3), "auto", "fused"), ContainsSubstring("64x64"));
  CHECK_THROWS_WITH(plan_for(square(8, 3), "fp16", "direct"), ContainsSubstring("own precision"));
  CHECK_THROWS_WITH(plan_for(square(8, 3), "fp16", "vendor", kHost),
                    ContainsSubstring("need a GPU"));
}

TEST_CASE("Every plane has a kernel that fits the card") {
  const Device device = GENERATE(kH100, kSmallGpu);
  for (int64_t size = 1; size <= kMaxPlaneSide; ++size) {
    for (const int64_t taps : {1, 7, 31, 51, 127}) {
      for (const PlanePass pass : {PlanePass::forward(), PlanePass{true, true, true, true}}) {
        const Problem problem = square(size, taps, kFp32);
        const Plan plan = plan_for(problem, "fp16", "fft", device);
        if (plan.engine != Engine::kFused) {
          REQUIRE((device.architecture != 90 && taps > 31));
          continue;
        }
        const PlaneShape shape = plan_plane(problem, plan, pass, device).kernel.shape;
        INFO(size << " with " << taps << " taps");
        REQUIRE(shape.shared_bytes() <= device.shared_bytes_per_block);
        REQUIRE(shape.threads() <= 1024);
      }
    }
  }
}

TEST_CASE("Varying sizes share kernels") {
  std::set<PlaneKernel> kernels;
  for (int64_t rows = 1; rows <= kMaxPlaneSide; ++rows) {
    for (int64_t columns = 1; columns <= kMaxPlaneSide; columns += 2) {
      const Problem problem = depthwise_planes(8, 64, same_axis(rows, 17), same_axis(columns, 17));
      kernels.insert(plan_plane(problem, plan_for(problem, "auto", "fused"), {}, kH100).kernel);
    }
  }
  CHECK(kernels.size() <= 72);
}

TEST_CASE("Radices cover every length with little to spare") {
  for (int64_t length = 129; length < (1 << 23); length += length / 7) {
    const AxisPlan plan = plan_matrix_axes({.all_axes = {Axis{.size = length}}})[0];
    int64_t product = 2;
    for (int stage = 0; stage < plan.stages; ++stage) product *= plan.radices[stage];
    CHECK(product == plan.period);
    CHECK(plan.period >= length);
    CHECK(plan.period < 1.25 * static_cast<double>(length));
  }
}

TEST_CASE("Every stage's matrix is orthogonal") {
  const AxisPlan plan{.period = 480, .stages = 2, .radices = {20, 12}};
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
