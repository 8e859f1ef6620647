// The Toeplitz kernels' own source, run on the CPU against float64.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tests/kernels/emulator/launch.h"
#include "tests/kernels/sums.h"

namespace halfwave {
namespace {

TEST_CASE("The Toeplitz kernels have direct convolution's error") {
  const Problem problem =
      GENERATE(depthwise_planes(5, 2, same_axis(14, 7), same_axis(14, 7)),
               depthwise_planes(1, 2, Axis{.size = 70, .taps = 4}, same_axis(75, 13), kFp16),
               depthwise_volumes(2, 2, same_axis(4, 3), same_axis(9, 2), same_axis(12, 5), kFp32),
               Problem{3, 2, 1, 1, 1, {Axis{.size = 1200, .taps = 70, .before = 69}}, kBf16});
  for (const Role made : kResults) {
    CAPTURE(problem.rank, problem.axes()[0].size, made);
    DirectResult result(problem, made, kH200);
    result.sum_all(emulator::launch);
    CHECK(result.values.relative_error(result.exact()) < direct_error_limit(problem.dtype));
  }
}

}  // namespace
}  // namespace halfwave
