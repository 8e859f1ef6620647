// The causal kernels of the CPU, and the GPU's own source run on the CPU.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tests/kernels/causal/harness.h"
#include "tests/kernels/cpu/harness.h"
#include "tests/kernels/emulator/launch.h"

namespace halfwave::causal {
namespace {

constexpr SumKind kBrain{Scalar::kBf16, Scalar::kBf16, Scalar::kBf16};
constexpr SumKind kHalf{Scalar::kFp16, Scalar::kFp16, Scalar::kFp16, /*backward=*/true};
constexpr SumKind kSingle{};
constexpr SumKind kGated{.source = Scalar::kBf16,
                         .result = Scalar::kBf16,
                         .backward = true,
                         .source_gate = true,
                         .result_gate = true};
// Its results are not rounded, so that they show the transforms' own error.
constexpr SumKind kUnrounded{Scalar::kBf16, Scalar::kBf16};

std::vector<Runner> runners() {
  std::vector<Runner> all{{emulator::launch}};
  all[0].device.multiprocessors = 1;
  for (int lanes = 4; lanes <= cpu::widest_lanes(); lanes *= 2) all.push_back({.lanes = lanes});
  return all;
}

double limit_for(Scalar result) {
  return result == Scalar::kFp32 ? 6e-7 : result == Scalar::kFp16 ? 3.5e-4 : 2.8e-3;
}

const std::vector<int> kOffsets{0, 0, 3, 64, 70, 71, 700, 700, 1290, 1304};

TEST_CASE("Causal sums are right", "[causal]") {
  const Case given = GENERATE(
      Case{kBrain, 5, 200, 200}, Case{kBrain, 1, 17000, 40}, Case{kHalf, 2, 502, 450},
      Case{kSingle, 1, 333, 70, {}, {}, 69, 264}, Case{kBrain, 2, 296, 201, {}, {}, 0, 496},
      Case{kGated, 1, 1304, 600, {8}, kOffsets}, Case{kBrain, 2, 1304, 150, {}, kOffsets},
      Case{kHalf, 3, 1304, 700, {}, {0, 500, 1304}}, Case{kSingle, 1, 1100, 700, {8}, {}, 0, 1799},
      Case{kUnrounded, 1, 5000, 4200, {8, 11}}, Case{kUnrounded, 2, 9500, 5000, {8}},
      Case{kUnrounded, 2, 6000, 5000, {9}, {}, 5996, 4});
  CAPTURE(given.length, given.taps);
  const std::vector<double> exact = HostSum(given).exact()[0];
  for (const Runner& runner : runners()) {
    CAPTURE(bool{runner.launcher}, runner.lanes);
    CHECK(relative_error(HostSum(given).run(runner), exact) < limit_for(given.kind.result));
  }
}

TEST_CASE("A sample that is not finite reaches its own results, and changes no other bit",
          "[causal]") {
  const Case given =
      GENERATE(Case{kBrain, 2, 1304, 150, {}, kOffsets}, Case{kGated, 1, 1304, 600, {8}, kOffsets});
  const float value = GENERATE(NAN, INFINITY);
  constexpr int kTime = 405;
  HostSum spoilt(given);
  spoilt.source.set(spoilt.place(spoilt.source, 1, kTime), value);
  const std::vector<double> exact = spoilt.exact()[0];
  for (const Runner& runner : runners()) {
    CAPTURE(given.taps, value, bool{runner.launcher}, runner.lanes);
    const std::vector<double> before = HostSum(given).run(runner);
    const std::vector<double> after = spoilt.run(runner);
    int wrong = 0;
    for (size_t i = 0; i < exact.size(); ++i) {
      const double expected = std::isfinite(exact[i]) ? before[i] : exact[i];
      wrong += std::isnan(expected) ? !std::isnan(after[i]) : after[i] != expected;
    }
    CHECK(wrong == 0);
    CHECK(!std::ranges::all_of(exact, [](double each) { return std::isfinite(each); }));
  }
}

TEST_CASE("The taps' gradient of packed sequences is right", "[causal]") {
  std::vector<int> offsets = kOffsets;
  // Of so many sequences, each warp takes a share.
  for (int more = GENERATE(0, 30); more > 0; --more) offsets.push_back(700 + 9 * more);
  std::ranges::sort(offsets);
  HostSum sum({kGated, 2, 1304, 700, {}, offsets});
  // A fill that meets no gradient makes the check ask for direct sums.
  if (GENERATE(false, true)) {
    for (int time = 650; time < 700; ++time) {
      sum.source.set(sum.place(sum.source, 0, time), -1e9);
      sum.result_gate.set(sum.place(sum.result_gate, 0, time), 0);
    }
  }
  const std::vector<double> exact = sum.exact()[1];
  for (const Runner& runner : runners()) {
    CAPTURE(bool{runner.launcher}, runner.lanes);
    const std::vector<double> gradient = sum.run_gradient(runner);
    CHECK(relative_error(gradient, exact) < 6e-7);
    CHECK(std::ranges::count(gradient, 0) == std::ranges::count(exact, 0));
  }
}

TEST_CASE("Any offsets become safe ones", "[causal]") {
  std::mt19937 random(0);
  std::vector<long long> given(700);
  for (int i = 0; i < std::ssize(given); ++i) given[i] = 2LL * i - static_cast<int>(random() % 90);
  given[5] = -(1LL << 40);
  given[650] = 1LL << 40;
  std::vector<int> offsets(given.size() + 2, -1);
  launch(OffsetsArguments{given.data(), offsets.data(), true, 700, 1350}, emulator::launch);
  long long highest = 0;
  for (size_t i = 0; i < given.size(); ++i) {
    highest = std::clamp(given[i], highest, 1350LL);
    REQUIRE(offsets[i + 1] == highest);
  }
  CHECK(offsets.front() == 0);
  CHECK(offsets.back() == 1350);
}

}  // namespace
}  // namespace halfwave::causal
