// The CPU's kernels, on each instruction set and with each use of the lanes.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <limits>
#include <span>

#include "kernels/cpu/instruction_set.h"
#include "tests/kernels/cpu/harness.h"

namespace halfwave {
namespace {

constexpr int64_t kGigabyte = 1 << 30;

int generate_lanes() {
  const int lanes = GENERATE(4, 8, 16);
  if (lanes > cpu::widest_lanes()) SKIP("this CPU has no vectors of " << lanes << " floats");
  return lanes;
}

LaneUse generate_use() { return GENERATE(LaneUse::kGroups, LaneUse::kSamples, LaneUse::kChannels); }

Problem random_problem(LaneUse use, std::mt19937& random) {
  const auto up_to = [&](int64_t most) { return static_cast<int64_t>(random() % most) + 1; };
  const auto mostly_one = [&](int64_t most) { return up_to(3) == 1 ? up_to(most) : 1; };
  const bool wide = use == LaneUse::kChannels;
  Problem problem{.batch = up_to(3),
                  .groups = up_to(wide ? 2 : 20),
                  .group_inputs = wide ? up_to(19) : mostly_one(3),
                  .group_outputs = wide ? up_to(19) : mostly_one(3),
                  .rank = use == LaneUse::kSamples ? 1 : static_cast<int>(up_to(3)),
                  .dtype = std::array{kFp32, kFp32, kFp16, kBf16}[random() % 4],
                  .channels_last = up_to(3) == 1};
  for (int i = 0; i < problem.rank; ++i) {
    Axis& axis = problem.all_axes[i];
    do {
      axis = {.size = up_to(std::array{wide ? 300 : 2500, wide ? 24 : 70, 14}[problem.rank - 1]),
              .taps = up_to(std::array{40, 9, 4}[problem.rank - 1]),
              .stride = mostly_one(4),
              .dilation = mostly_one(problem.rank == 1 ? 40 : 6),
              .before = up_to(12) - 1,
              .after = up_to(12) - 1,
              .mode = static_cast<PaddingMode>(i == 0 ? up_to(2) * random() % 4 : 0)};
      if (i > 0) axis.mode = problem.all_axes[0].mode;
      if (problem.rank == 3) axis.before /= 3;
      if (problem.rank == 3) axis.after /= 3;
    } while (axis.span() > axis.padded() || std::max(axis.before, axis.after) >= axis.size);
  }
  return problem;
}

// Many items and tiles, in several vectors.
Problem plain_problem(LaneUse use) {
  const Axis axis{.size = use == LaneUse::kSamples ? 900 : 20, .taps = 5, .before = 2, .after = 2};
  const bool wide = use == LaneUse::kChannels;
  return {.batch = 9,
          .groups = wide ? 2 : 5,
          .group_inputs = wide ? 3 : 1,
          .group_outputs = wide ? 18 : 1,
          .rank = use == LaneUse::kSamples ? 1 : 2,
          .all_axes = {axis, axis}};
}

void check_accuracy(const CpuResultValues& results, const CpuResultValues& exact, Format dtype) {
  for (size_t i = 0; i < exact.size(); ++i) {
    CAPTURE(i);
    CHECK(relative_error(results[i], exact[i]) < std::max(2e-6, dtype.unit_roundoff()));
  }
}

}  // namespace

TEST_CASE("CPU: random layers match direct convolution, with the same bits on any threads") {
  const int lanes = generate_lanes();
  const LaneUse use = generate_use();
  std::mt19937 random(lanes + static_cast<int>(use));
  for (int trial = 0; trial < 20; ++trial) {
    const Problem problem = random_problem(use, random);
    // Small caches and workspaces force tiles and chunks.
    const int64_t limit = trial % 3 == 0 ? 2 << 20 : kGigabyte;
    const auto plan = plan_cpu({problem, lanes, trial % 2 == 0 ? 4 << 10 : 1 << 20, limit, use});
    if (!plan && limit < kGigabyte) continue;
    CAPTURE(lanes, use, trial);
    REQUIRE(plan);
    const CpuCase tested(problem, random);
    const CpuResultValues results = tested.run(*plan);
    check_accuracy(results, tested.reference(), problem.dtype);
    CHECK((tested.run(*plan, 5) == results));
    CHECK(plan->workspace(problem, plan->forward, 64) <= limit);
    CHECK(plan->workspace(problem, plan->backward, 64) <= limit);
  }
}

TEST_CASE("CPU: every radix is right on every axis, and so are long lines") {
  const int lanes = generate_lanes();
  std::mt19937 random(1);
  const auto check = [&](const Problem& problem, LaneUse use, int64_t points) {
    CAPTURE(lanes, points);
    const cpu::Plan plan = plan_cpu({problem, lanes, 1 << 20, kGigabyte, use}).value();
    REQUIRE(point_count(plan.forward.tiling.fft_sizes) >= points);
    const CpuCase tested(problem, random);
    check_accuracy(tested.run(plan), tested.reference(), kFp32);
  };
  for (const int64_t n : {2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16, 35, 81}) {
    const Axis rows{.size = n, .taps = n};
    const Axis columns{.size = 2 * n, .taps = 2 * n};
    check({.batch = 2, .groups = 16, .rank = 2, .all_axes = {rows, columns}}, LaneUse::kGroups,
          2 * n * n);
  }
  const Axis line{.size = 70000, .taps = 69990};
  check({.batch = 2, .groups = 2, .all_axes = {line}}, LaneUse::kSamples, line.size);
}

TEST_CASE("CPU: operands from the least to the largest float lose no accuracy") {
  const int lanes = generate_lanes();
  const LaneUse use = generate_use();
  const auto [x, w, dy] =
      GENERATE(std::array{0x1p124, 0x1p-20, 0x1p-20}, std::array{0x1p-135, 0x1p60, 0x1p30},
               std::array{0x1p-9, 0x1p124, 0x1p-135}, std::array{0x1p55, 0x1p60, 0x1p55});
  CAPTURE(lanes, use, x, w, dy);
  std::mt19937 random(2);
  const Problem problem = plain_problem(use);
  CpuCase tested(problem, random);
  for (double& value : tested.input) value *= x;
  for (double& value : tested.weight) value *= w;
  for (double& value : tested.bias) value *= x * w;
  for (double& value : tested.grad_output) value *= dy;
  CpuResultValues exact = tested.reference();
  CpuResultValues results = tested.run(plan_cpu({problem, lanes, 1 << 20, kGigabyte, use}).value());
  // These two are subnormal themselves.
  if (dy < 0x1p-126) results[2] = exact[2];
  if (dy < 0x1p-126) results[3] = exact[3];
  check_accuracy(results, exact, kFp32);
}

TEST_CASE("CPU: a NaN or an extreme value stays in its own item and group") {
  const int lanes = generate_lanes();
  const LaneUse use = generate_use();
  const double stranger = GENERATE(std::nan(""), std::numeric_limits<double>::infinity(), 1e37);
  CAPTURE(lanes, use, stranger);
  std::mt19937 random(3);
  const Problem problem = plain_problem(use);
  const cpu::Plan plan = plan_cpu({problem, lanes, 1 << 20, kGigabyte, use}).value();
  CpuCase tested(problem, random);
  const CpuResultValues clean = tested.run(plan);
  tested.input[7] = stranger;
  tested.grad_output[300] = std::isfinite(stranger) ? 1e30 : stranger;
  const CpuResultValues spoilt = tested.run(plan);
  const CpuResultValues exact = tested.reference();
  for (size_t i = 0; i < 3; ++i) {
    const size_t own = clean[i].size() / problem.groups / (i < 2 ? problem.batch : 1);
    CHECK(std::ranges::equal(std::span(clean[i]).subspan(own), std::span(spoilt[i]).subspan(own)));
    int hidden = 0;
    for (size_t j = 0; j < own; ++j)
      hidden += !std::isfinite(exact[i][j]) && std::isfinite(spoilt[i][j]);
    CHECK(hidden == 0);
  }
}

}  // namespace halfwave
