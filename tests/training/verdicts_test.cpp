#include "training/study/verdicts.h"

#include <algorithm>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <cmath>
#include <sstream>

#include "tests/training/fixtures.h"

namespace halfwave::training::testing {
namespace {

RunRecord run_scoring(const std::string& arm, uint32_t seed, double value) {
  Measures measures;
  for (const char* name : {"test_accuracy", "test_nll", "train_test_gap", "calibration_error",
                           "noisy_accuracy", "blurred_accuracy"}) {
    measures[name] = value;
  }
  return {"small", arm, seed, {}, {{"as_trained", measures}, {"fp32", measures}}, {}};
}

Comparison find_comparison(const std::vector<RunRecord>& runs, const std::string& arm,
                           const std::string& measure,
                           const std::string& baseline = "fp32-direct") {
  const std::vector<Comparison> all = compare_arms(runs);
  const auto found = std::ranges::find_if(all, [&](const Comparison& one) {
    return one.arm == arm && one.measure == measure && one.baseline == baseline;
  });
  REQUIRE(found != all.end());
  return *found;
}

}  // namespace

TEST_CASE("Arms are compared seed by seed", "[study]") {
  using Catch::Matchers::WithinAbs;
  // The seeds differ far more than the arms, so only pairing can tell the arms apart.
  std::vector<RunRecord> runs;
  for (uint32_t seed = 0; seed < 4; ++seed) {
    runs.push_back(run_scoring("fp32-direct", seed, 50 + 10.0 * seed));
    runs.push_back(run_scoring("e4m3-fft", seed, 49 + 10.1 * seed));
  }
  runs.push_back(run_scoring("e4m3-fft", 9, 0));  // It has no partner.
  const Comparison alone = find_comparison(runs, "e4m3-fft", "test_accuracy");
  CHECK(alone.test.pairs == 4);
  CHECK_THAT(alone.test.mean, WithinAbs(-0.85, 1e-9));
  CHECK_THAT(alone.baseline_mean, WithinAbs(65, 1e-9));
  CHECK(alone.verdict == "worse");
  CHECK(find_comparison(runs, "e4m3-fft", "test_nll").verdict == "better");

  SECTION("more arms make a larger family, and noise also meets its format") {
    for (uint32_t seed = 0; seed < 4; ++seed) runs.push_back(run_scoring("e4m3-noise", seed, 60));
    CHECK_THAT(find_comparison(runs, "e4m3-fft", "test_accuracy").test.p_difference,
               WithinAbs(3 * alone.test.p_difference, 1e-12));
    CHECK(find_comparison(runs, "e4m3-noise", "test_accuracy", "e4m3-fft").test.pairs == 4);
  }
  SECTION("a run that diverged is named, and its NLL is left out") {
    runs[1].evaluations["as_trained"]["test_nll"] = std::nan("");
    CHECK(find_comparison(runs, "e4m3-fft", "test_nll").test.pairs == 3);
    std::ostringstream out;
    print_verdicts(runs, compare_arms(runs), out);
    CHECK_THAT(out.str(), ContainsSubstring("Diverged: e4m3-fft in \"small\" with seed 0"));
  }
}

}  // namespace halfwave::training::testing
