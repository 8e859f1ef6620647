// The Toeplitz kernels' own source, run on the CPU against float64.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tests/kernels/emulator/launch.h"
#include "tests/kernels/sums.h"

namespace halfwave {
namespace {

Axis dilated(int64_t size, int64_t taps, int64_t dilation) {
  return {.size = size, .taps = taps, .dilation = dilation, .before = dilation, .after = 4};
}

TEST_CASE("The Toeplitz kernels have direct convolution's error") {
  const Problem problem =
      GENERATE(depthwise_planes(5, 2, same_axis(14, 7), same_axis(14, 7)),
               depthwise_planes(1, 2, Axis{.size = 70, .taps = 4}, same_axis(75, 13), kFp16),
               depthwise_volumes(2, 2, same_axis(4, 3), same_axis(9, 2), same_axis(12, 5), kFp32),
               depthwise_planes(4, 2, same_axis(9, 3), same_axis(27, 9)),
               depthwise_planes(2, 2, dilated(22, 5, 3), dilated(30, 7, 2)),
               depthwise_volumes(1, 2, dilated(6, 2, 3), dilated(7, 3, 2), dilated(21, 3, 5)),
               Problem{2, 2, 1, 1, 1, {dilated(999, 4, 16)}, kFp16},
               Problem{3, 2, 1, 1, 1, {Axis{.size = 1200, .taps = 70, .before = 69}}, kBf16});
  for (const Role made : kResults) {
    CAPTURE(problem.rank, problem.axes()[0].size, made);
    DirectResult result(problem, made, kH200);
    CHECK(result.sum_all(emulator::launch) < 2 * direct_error_limit(problem.dtype));
    CHECK(result.values.relative_error(result.exact()) < direct_error_limit(problem.dtype));
  }
}

TEST_CASE("The Toeplitz kernels take compact planes, and stacks of a volume's") {
  const auto [problem, tiles] = GENERATE(table<Problem, ToeplitzTiles>(
      {{depthwise_planes(37, 2, same_axis(14, 27), same_axis(14, 27)), {14, 1, 2, 16}},
       {depthwise_planes(20, 2, same_axis(7, 13), same_axis(7, 5), kFp16), {7, 1, 1, 16}},
       {depthwise_planes(17, 2, same_axis(1, 7), same_axis(16, 7)), {2, 1, 5, 16}},
       {depthwise_planes(3, 2, Axis{.size = 9, .taps = 4}, dilated(12, 3, 5), kFp32),
        {9, 1, 2, 16}},
       {depthwise_volumes(2, 2, same_axis(7, 5), same_axis(9, 3), same_axis(20, 5)),
        {2, 4, 2, 4, 1, 5}},
       {depthwise_volumes(4, 2, Axis{.size = 6, .taps = 2}, same_axis(5, 2), same_axis(19, 3)),
        {1, 5, 3, 3, 1, 2}},
       {depthwise_volumes(1, 2, same_axis(4, 3), same_axis(9, 2), same_axis(12, 5), kFp32),
        {4, 3, 2, 5, 1, 3}}}));
  for (const Role made : kResults) {
    CAPTURE(problem.rank, problem.axes()[0].size, made);
    DirectResult result(problem, made, kH200);
    CHECK(result.sum_all(emulator::launch, tiles) < 2 * direct_error_limit(problem.dtype));
    CHECK(result.values.relative_error(result.exact()) < direct_error_limit(problem.dtype));
  }
}

TEST_CASE("A stack that was planned for aligned rows fits with those of a slice") {
  const Axis wide = same_axis(128, 9);
  const Problem problem = depthwise_volumes(2, 32, same_axis(16, 9), same_axis(48, 9), wide);
  SumOperands operands;
  for (const Role role : {Role::kInput, Role::kOutput}) {
    constexpr int64_t kRow = 129, kPlane = 48 * kRow, kVolume = 16 * kPlane;
    operands.values[role] = {.element = Scalar::kBf16,
                             .item_stride = 32 * kVolume,
                             .channel_stride = kVolume,
                             .strides = {kPlane, kRow, 1}};
    // The slice leaves out each row's first sample.
    alignas(16) static std::array<std::byte, 16> start;
    operands.values[role].data = start.data() + 2;
  }
  operands.values.taps.element = Scalar::kBf16;
  const Job job{problem, {}, kH200, Engine::kToeplitz, kBf16};
  const ToeplitzTiles tiles = toeplitz::plan(job).plan.value().tiles.taps;
  REQUIRE(tiles.planes == 9);
  const toeplitz::Launch launch(direct_sum(problem, Role::kTaps, operands), Role::kTaps, tiles,
                                kH200);
  CHECK(launch.call().shared_bytes <= kH200.shared_bytes_per_block);
}

TEST_CASE("The Toeplitz kernels read and write channels-last tensors") {
  auto [problem, tiles] = GENERATE(table<Problem, ToeplitzTiles>(
      {{depthwise_planes(9, 24, same_axis(14, 7), same_axis(13, 7)), {4, 4, 2, 4, 16}},
       {depthwise_planes(11, 40, same_axis(5, 13), same_axis(7, 3), kFp16), {2, 3, 1, 5, 32}},
       {depthwise_planes(18, 16, same_axis(7, 13), same_axis(7, 7)), {7, 1, 1, 16, 16}},
       {depthwise_planes(1, 10, Axis{.size = 70, .taps = 4}, same_axis(45, 13)), {2, 16, 3, 1, 8}},
       {depthwise_planes(2, 16, dilated(20, 7, 2), dilated(19, 3, 4)), {2, 4, 2, 4, 16}},
       {depthwise_volumes(1, 16, same_axis(4, 3), same_axis(9, 2), same_axis(12, 5)),
        {1, 8, 2, 2, 16}}}));
  problem.channels_last = true;
  Device device = kH200;
  device.architecture = GENERATE(80, 90);  // Without the bulk copy engine, and with it.
  for (const Role made : kResults) {
    CAPTURE(problem.groups, device.architecture, made);
    DirectResult result(problem, made, device);
    CHECK(result.sum_all(emulator::launch, tiles) < direct_error_limit(problem.dtype));
    CHECK(result.values.relative_error(result.exact()) < direct_error_limit(problem.dtype));
  }
}

}  // namespace
}  // namespace halfwave
