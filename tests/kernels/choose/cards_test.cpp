// The planner on cards that it was not fitted to, by their published figures.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <map>

#include "kernels/core/planning/cards.h"
#include "tests/kernels/problems.h"

namespace halfwave {
namespace {

// Dense, in 16 bits with fp32 sums.
const std::map<std::string_view, double> kTensorTeraflops{
    {"a100-40gb", 312}, {"a100", 312}, {"l4", 121},    {"l40s", 362},   {"rtx4090", 165},
    {"h100", 989},      {"h200", 989}, {"b200", 2250}, {"rtx5090", 210}};

Problem planes(int64_t batch, int64_t channels, int64_t size, int64_t taps) {
  return depthwise_planes(batch, channels, same_axis(size, taps), same_axis(size, taps));
}

TEST_CASE("Each card's tensor cores have their published rate") {
  for (const Card& card : kCards) {
    CAPTURE(card.name);
    const double teraflops =
        1e-6 * card.device().tensor_flops_a_cycle * card.multiprocessors * card.megahertz;
    CHECK_THAT(teraflops, Catch::Matchers::WithinRel(kTensorTeraflops.at(card.name), 0.08));
  }
}

TEST_CASE("On every card large filters leave direct convolution, at a time that the card allows") {
  const Card card = GENERATE(from_range(kCards));
  const Problem problem =
      GENERATE(planes(64, 128, 56, 31), planes(128, 96, 56, 7), planes(8, 256, 128, 255),
               Problem{128, 1, 128, 128, 2, {same_axis(32, 13), same_axis(32, 13)}, kBf16},
               Problem{8, 768, 1, 1, 1, {same_axis(8192, 4097)}, kBf16});
  CAPTURE(card.name, problem.rank, problem.axes()[0].taps);
  const Plan plan = plan_for(problem, "auto", "auto", card.device());
  CHECK(plan.job.engine != Engine::kDirect);
  CHECK(plan.workspace <= Request().workspace_limit);
  CHECK(plan.seconds.output > problem.signal_bytes() / (1e9 * card.gigabytes_a_second));
  const double over_h200 = plan.seconds.output / plan_for(problem, "auto", "auto").seconds.output;
  // A layer with a block for each of an H200's multiprocessors gains nothing from a B200's.
  CHECK((card.gigabytes_a_second > 4800 ? over_h200 < 1.02 : over_h200 >= 1));
  CHECK(over_h200 <
        2 * std::max(4800.0 / card.gigabytes_a_second, 989 / kTensorTeraflops.at(card.name)));
}

TEST_CASE("On every card a depthwise 7x7 layer is summed directly on tensor cores") {
  for (const Card& card : kCards) {
    CAPTURE(card.name);
    CHECK(plan_for(planes(128, 96, 56, 7), "auto", "auto", card.device()).job.engine ==
          Engine::kToeplitz);
  }
}

TEST_CASE("On every card a dense 3x3 layer stays torch's") {
  const Problem problem{128, 1, 128, 128, 2, {same_axis(32, 3), same_axis(32, 3)}, kBf16};
  for (const Card& card : kCards) {
    CAPTURE(card.name);
    CHECK(plan_for(problem, "auto", "auto", card.device()).job.engine == Engine::kDirect);
  }
}

TEST_CASE("A card is planned by its published figures, unless it reports others") {
  for (const Card& card : kCards) {
    CAPTURE(card.name);
    Device reported = card.device();
    reported.megahertz -= 45;
    reported.gigabytes_a_second += reported.gigabytes_a_second / 40;
    CHECK(as_published(reported) == card.device());
    reported.multiprocessors /= 2;
    CHECK(as_published(reported) == reported);
  }
}

}  // namespace
}  // namespace halfwave
