// The check's and the repairs' own source, run on the CPU against float64.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tests/kernels/emulator/launch.h"
#include "tests/kernels/sums.h"

namespace halfwave {
namespace {

constexpr float kLoud = 1024;

// Two blocks in three, or as many filters, in no simple pattern.
bool is_quiet(int64_t index, const Sizes& sizes, int rank, Role made) {
  const int64_t plane = index / (sizes[3] * sizes[4]);
  if (made == Role::kTaps) return plane / sizes[2] % 3 != 1;
  const int64_t row = index / sizes[4] % sizes[3] / 8;
  const int64_t column = index % sizes[4] / (rank == 1 ? 64 : 8);
  return (plane + row * row + column * (plane + 2)) % 3 != 1;
}

void check_repairs(const Problem& problem, const std::string& kernel) {
  Device device = kH200;
  device.multiprocessors = 2;
  for (const Role made : kResults) {
    CAPTURE(problem.rank, problem.axes()[0].size, made);
    DirectResult result(problem, made, device);
    const auto quiet = [&](int64_t i) { return is_quiet(i, result.sizes, problem.rank, made); };
    for (int64_t i = 0; i < result.values.size(); ++i) result.values.set(i, quiet(i) ? 1 : kLoud);
    std::string last;
    result.check_and_repair([&](const KernelCall& call, const void* arguments) {
      last = call.name;
      emulator::launch(call, arguments);
    });
    if (made == Role::kOutput) CHECK(last == kernel);

    std::vector<double> expected = result.exact();
    int touched = 0;
    for (int64_t i = 0; i < result.values.size(); ++i) {
      if (quiet(i)) continue;
      touched += result.values[i] != kLoud;
      result.values.set(i, 0);
      expected[i] = 0;
    }
    CHECK(touched == 0);
    CHECK(result.values.relative_error(expected) < direct_error_limit(problem.dtype));
  }
}

Problem with_channels_last(Problem problem) {
  problem.channels_last = true;
  return problem;
}

TEST_CASE("Quiet blocks of planes are summed on tensor cores, and no others") {
  check_repairs(
      GENERATE(
          depthwise_planes(9, 3, same_axis(35, 9), same_axis(40, 7)),
          with_channels_last(depthwise_planes(2, 3, same_axis(14, 5), same_axis(21, 13), kFp32)),
          depthwise_volumes(2, 3, same_axis(3, 3), same_axis(18, 3), same_axis(18, 3), kFp16)),
      "halfwave_toeplitz_repair");
}

TEST_CASE("Quiet blocks of lines are summed on tensor cores, and no others") {
  check_repairs(
      GENERATE(Problem{2, 3, 1, 1, 1, {Axis{.size = 700, .taps = 600, .before = 599}}, kBf16},
               Problem{1, 2, 2, 3, 1, {same_axis(333, 40)}, kFp32}),
      "halfwave_toeplitz_line_repair");
}

TEST_CASE("Quiet blocks of any other layer are summed directly, and no others") {
  const Axis strided{.size = 33, .taps = 5, .stride = 2, .dilation = 2, .before = 3, .after = 4};
  const Axis reflected{
      .size = 19, .taps = 7, .before = 3, .after = 3, .mode = PaddingMode::kReflect};
  check_repairs(GENERATE_COPY(depthwise_planes(2, 3, strided, reflected),
                              Problem{1, 1, 9, 20, 2, {same_axis(10, 3), same_axis(17, 5)}, kBf16},
                              Problem{1, 2, 8, 24, 1, {same_axis(150, 9)}, kFp32},
                              // Of so many filters, a thread checks each alone.
                              Problem{1, 1, 96, 96, 1, {same_axis(8, 2)}, kFp32}),
                "halfwave_repair");
}

TEST_CASE("Thin blocks are summed for several items at once, and long sums by a cluster") {
  const Axis gapped{.size = 10, .taps = 3, .stride = 4, .dilation = 4, .before = 4, .after = 4};
  const Axis reflected{
      .size = 9, .taps = 3, .before = 1, .after = 1, .mode = PaddingMode::kReflect};
  check_repairs(
      GENERATE_COPY(
          Problem{9, 1, 8, 9, 2, {same_axis(10, 3), same_axis(9, 3)}, kBf16},
          Problem{3, 2, 8, 8, 1, {same_axis(77, 5)}, kFp16},
          Problem{2, 1, 8, 8, 3, {gapped, reflected, gapped}, kFp32},
          Problem{2, 1, 24, 8, 2, {same_axis(9, 7), same_axis(8, 7)}, kBf16},
          Problem{1, 1, 16, 14, 1, {same_axis(70, 75)}, kFp32},
          Problem{3, 4, 1, 1, 1, {Axis{.size = 900, .taps = 11, .stride = 2}}, kBf16},
          depthwise_planes(9, 3, Axis{.size = 25, .taps = 3, .stride = 2}, same_axis(12, 3))),
      "halfwave_repair");
}

}  // namespace
}  // namespace halfwave
