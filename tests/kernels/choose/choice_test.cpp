// How "auto" chooses among the engines.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <utility>

#include "kernels/choose/choice.h"
#include "tests/kernels/problems.h"

namespace halfwave {
namespace {

using Catch::Matchers::ContainsSubstring;

Problem square(int64_t batch, int64_t channels, int64_t size, int64_t taps) {
  return depthwise_planes(batch, channels, same_axis(size, taps), same_axis(size, taps));
}

Problem dense(Problem problem) {
  problem.group_inputs = problem.group_outputs = std::exchange(problem.groups, 1);
  return problem;
}

Engine chosen(const Problem& problem, Role made) {
  return plan_for(problem, "auto", "auto", kH200, made).job.engine;
}

Plan candidate(Engine engine, PerResult<double> seconds) {
  return {.job = {.problem = {}, .engine = engine}, .family = {}, .seconds = seconds};
}

Candidates race(double fused, double vendor, double direct) {
  return {{candidate(Engine::kFused, {fused}), candidate(Engine::kVendor, {vendor}),
           candidate(Engine::kDirect, {direct})}};
}

TEST_CASE("An FFT must win by more than the error of the estimates or the timings") {
  CHECK(choose_by_estimate(race(1, 3, 2), Role::kOutput).winner == 0);
  const Candidates close = race(1, 3, 1.1);
  const Choice estimated = choose_by_estimate(close, Role::kOutput);
  CHECK(estimated.winner == 2);
  CHECK_THAT(describe(close, estimated), ContainsSubstring("no other engine is estimated"));
  CHECK(choose_by_time(close, {1, 3, 1.1}).winner == 0);
  CHECK(choose_by_time(close, {1, 3, 1.02}).winner == 2);
}

TEST_CASE(
    "toeplitz leaves the input's gradient to an FFT that makes the weight's, unless it leads") {
  Candidates candidates{
      {candidate(Engine::kFused, {1, 1, 1}), candidate(Engine::kToeplitz, {0.95, 0.95, 2})}};
  CHECK(choose_by_estimate(candidates, Role::kOutput).winner == 1);
  CHECK(choose_by_estimate(candidates, Role::kInput).winner == 0);
  candidates.plans[1].seconds.input = 0.6;
  CHECK(choose_by_estimate(candidates, Role::kInput).winner == 1);
}

TEST_CASE("The weight's gradient may follow the input's, except in a first layer") {
  Candidates candidates{
      {candidate(Engine::kFused, {1, 1, 1}), candidate(Engine::kDirect, {1, 1, 1})}};
  Plan& direct = candidates.plans[1];
  candidates.expects_both_gradients = true;
  for (const Role made : kResults) CHECK(choose_by_estimate(candidates, made).winner == 1);
  direct.seconds.taps = 5;
  CHECK(choose_by_estimate(candidates, Role::kInput).winner == 1);

  direct.seconds.input = 2;
  direct.seconds.taps = 0.7;
  CHECK(choose_by_estimate(candidates, Role::kTaps).winner == 1);
  direct.seconds.taps = 0.9;
  const Choice choice = choose_by_estimate(candidates, Role::kTaps);
  CHECK(choice.winner == 0);
  CHECK_THAT(describe(candidates, choice), ContainsSubstring("both gradients"));
  candidates.expects_both_gradients = false;
  CHECK(choose_by_estimate(candidates, Role::kTaps).winner == 1);

  const auto expects_both = [](int64_t channels) {
    return find_candidates(dense(square(8, channels, 64, 15)), {}, kH200).expects_both_gradients;
  };
  CHECK(expects_both(8));
  CHECK_FALSE(expects_both(3));
}

TEST_CASE("Timings overrule estimates, and leave out the hopeless") {
  const Candidates candidates = race(1, 1.5, 50);
  CHECK(worth_timing(candidates, Role::kOutput) == std::vector<size_t>{0, 1});
  CHECK(worth_timing(race(9, 90, 1), Role::kOutput) == std::vector<size_t>{2});
  CHECK(worth_timing(race(9, 90, 1), Role::kOutput, 20) == std::vector<size_t>{0, 2});
  const Choice choice = choose_by_time(candidates, {2e-3, 1e-3, std::nullopt});
  CHECK(choice.winner == 1);
  CHECK(describe(candidates, choice) == "it was timed to be the fastest: fused 2 ms, vendor 1 ms");
}

TEST_CASE("The model of direct convolution is near times that it was not fitted to") {
  Problem pixels = square(128, 192, 28, 7);
  pixels.channels_last = true;
  const Axis deep = same_axis(48, 7);
  // On an H200.
  for (const auto& [problem, ms] : {std::pair{square(64, 128, 56, 31), 7.86},
                                    {pixels, 0.165},
                                    {depthwise_volumes(2, 96, deep, deep, deep), 5.19},
                                    {dense(square(128, 128, 32, 5)), 0.24}}) {
    const double estimate = 1e3 * plan_for(problem, "auto", "direct").seconds.output;
    CHECK(estimate > ms / 1.3);
    CHECK(estimate < ms * 1.3);
  }
}

TEST_CASE("auto leaves small filters to cuDNN's quick kernels") {
  Problem pixels = square(64, 128, 56, 3);
  pixels.channels_last = true;
  // In 16 bits, toeplitz needs no transposes.
  CHECK(chosen(pixels, Role::kOutput) == Engine::kToeplitz);
  pixels.dtype = kFp32;
  CHECK(chosen(pixels, Role::kOutput) == Engine::kDirect);
  for (const Role made : kResults)
    CHECK(chosen(dense(square(64, 128, 32, 3)), made) == Engine::kDirect);
}

TEST_CASE("auto counts the repairs that a thin edge brings") {
  CHECK(chosen(square(32, 256, 32, 27), Role::kOutput) == Engine::kFused);
  CHECK(chosen(square(32, 256, 33, 27), Role::kOutput) == Engine::kToeplitz);
  CHECK(chosen(dense(square(16, 128, 48, 7)), Role::kOutput) == Engine::kStaged);
  CHECK(chosen(dense(square(16, 128, 50, 7)), Role::kOutput) == Engine::kDirect);
}

TEST_CASE("A large stride sends only the input's gradient to an FFT") {
  Problem strided = square(1, 768, 64, 5);
  for (Axis& axis : strided.all_axes) axis.stride = 4;
  CHECK(chosen(strided, Role::kOutput) == Engine::kDirect);
  CHECK(chosen(strided, Role::kInput) == Engine::kFused);
}

TEST_CASE("Once a problem's kernels have failed, the next engine keeps a named precision") {
  const Problem problem = depthwise_planes(64, 128, same_axis(56, 31), same_axis(56, 31));
  const auto engine = [&](const char* precision, const char* algorithm, bool failed) {
    Request request = parse_request(precision, algorithm);
    request.kernels_failed = failed;
    const Candidates candidates = find_candidates(problem, request, kH200);
    return candidates.plans[choose_by_estimate(candidates, Role::kOutput).winner].job.engine;
  };
  CHECK(engine("auto", "auto", false) == Engine::kFused);
  CHECK(engine("auto", "auto", true) != Engine::kFused);
  CHECK(engine("auto", "fft", true) == Engine::kVendor);
  CHECK(engine("fp16", "auto", true) == Engine::kSimulated);
}

}  // namespace
}  // namespace halfwave
