// The plans and launches of the line kernels.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <set>

#include "kernels/core/planning/cards.h"
#include "tests/kernels/line/problems.h"

namespace halfwave {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("Lines stay on the chip while their filter allows, and are staged beyond that") {
  for (const int64_t length : {256, 512, 1024, 2048, 4096, 8192, 16384, 1 << 20, 1 << 22}) {
    const Plan plan =
        plan_signals(causal_lines(8, 64, length, length), length > 256 ? "auto" : "fft");
    CHECK(plan.job.engine == (length <= 8192 ? Engine::kFused : Engine::kStaged));
    CHECK(fft_sizes(plan, Role::kOutput)[0].fft_size == 2 * length);
  }
  const Plan tiled = plan_signals(causal_lines(8, 64, 1 << 22, 129), "fft");
  CHECK(tiled.job.engine == Engine::kFused);
  CHECK(fft_sizes(tiled, Role::kOutput)[0].fft_size <= 2048);
  CHECK(tiled.workspace == 0);
}

TEST_CASE("Lines that the kernels do not serve go elsewhere, or are refused with the reason") {
  CHECK_THROWS_WITH(plan_signals(causal_lines(1, 1, 65536, 65536), "fused"),
                    ContainsSubstring("too long for the chip"));
  CHECK_THROWS_WITH(plan_signals(causal_lines(1, 1, 1 << 26, 1 << 26), "staged"),
                    ContainsSubstring("largest transform"));
  Problem dense = causal_lines(1, 1, 4096, 64);
  dense.group_inputs = 2;
  CHECK_THROWS_WITH(plan_signals(dense, "fused"), ContainsSubstring("depthwise"));
}

TEST_CASE("Strides, dilations and every padding mode stay on the line kernels") {
  Problem problem = causal_lines(1, 1, 4096, 64);
  problem.all_axes[0].stride = GENERATE(1, 3);
  problem.all_axes[0].dilation = GENERATE(1, 2);
  problem.all_axes[0].mode =
      GENERATE(PaddingMode::kReflect, PaddingMode::kReplicate, PaddingMode::kCircular);
  const Plan plan = plan_signals(problem, "fft");
  CHECK((plan.job.runs_kernels() && std::holds_alternative<line::Plan>(plan.family)));
}

TEST_CASE("Every launch of a line fits the card, and the workspace its limit") {
  const Device small = Card{"rtx4060", 89, 24, 100, 272, 2460, 64}.device();
  const Device small_with_clusters = Card{"rtx5060ti", 120, 36, 100, 448, 2572, 64}.device();
  const Device device = GENERATE_COPY(kH200, small, small_with_clusters);
  const Format dtype = GENERATE(kBf16, kFp32);
  const bool transposed = GENERATE(false, true);
  for (int64_t length = 128; length <= 1 << 22; length *= 2) {
    CAPTURE(device.architecture, dtype.name(), length);
    const Problem problem = causal_lines(5, 37, length, length, dtype);
    const Plan plan = plan_signals(problem, length > 1 << 14 ? "staged" : "fft", device);
    REQUIRE(plan.job.runs_kernels());
    CHECK(plan.workspace <= Request().workspace_limit);
    for (const LineGoal goal : {LineGoal{}, {true, true, true}, {true, false, true}}) {
      for (const KernelCall& kernel : kernels_of(problem, plan, goal, device, transposed)) {
        REQUIRE(kernel.shared_bytes <= device.shared_bytes_per_block);
      }
    }
  }
}

TEST_CASE("2000 lengths share a few line kernels") {
  std::set<std::pair<std::string_view, std::vector<int>>> kernels;
  for (int64_t length = 20; length < 2020; ++length) {
    const Problem problem = causal_lines(2, 2, length, length);
    for (const KernelCall& kernel : kernels_of(problem, plan_signals(problem, "fft"), {}))
      kernels.emplace(kernel.name, kernel.shape);
  }
  CHECK(kernels.size() <= 16);
}

}  // namespace
}  // namespace halfwave
