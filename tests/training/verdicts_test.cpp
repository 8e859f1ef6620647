#include "training/study/verdicts.h"

#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <cmath>
#include <regex>
#include <sstream>

#include "tests/training/fixtures.h"

namespace halfwave::training::testing {
namespace {

Measures all_measures(double value) {
  Measures measures;
  for (const char* name : {"test_accuracy", "test_nll", "train_test_gap", "calibration_error",
                           "noisy_accuracy", "blurred_accuracy"}) {
    measures[name] = value;
  }
  return measures;
}

/// In fp32 every measure is 100 less its value as trained, so the two cannot be mistaken.
RunRecord run_scoring(const std::string& arm, uint32_t seed, double value,
                      int64_t test_images = 10'000) {
  return {"small",
          arm,
          seed,
          {},
          {{"as_trained", all_measures(value)}, {"fp32", all_measures(100 - value)}},
          {},
          {},
          test_images};
}

/// Four seeds, in each of which e4m3-fft is `change` above the baseline.
std::vector<RunRecord> runs_apart_by(double change, int64_t test_images = 10'000) {
  std::vector<RunRecord> runs;
  for (uint32_t seed = 0; seed < 4; ++seed) {
    runs.push_back(run_scoring("fp32-direct", seed, 60, test_images));
    runs.push_back(run_scoring("e4m3-fft", seed, 60 + change, test_images));
  }
  return runs;
}

std::string printed_verdicts(const std::vector<RunRecord>& runs) {
  std::ostringstream out;
  print_verdicts(runs, compare_arms(runs), {}, out);
  return out.str();
}

Comparison find_comparison(const std::vector<RunRecord>& runs, const std::string& arm,
                           const std::string& measure, const std::string& baseline = "fp32-direct",
                           const std::string& evaluation = "as_trained") {
  const std::vector<Comparison> all = compare_arms(runs);
  const auto found = std::ranges::find_if(all, [&](const Comparison& one) {
    return one.arm == arm && one.measure == measure && one.baseline == baseline &&
           one.evaluation == evaluation;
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
    CHECK_THAT(printed_verdicts(runs),
               ContainsSubstring("Diverged: e4m3-fft in \"small\" with seed 0") &&
                   ContainsSubstring(R"(no comparison with this arm is "better" or "equivalent")"));
  }
}

TEST_CASE("Each measure has its direction, and each evaluation its own verdict", "[study]") {
  const std::vector<RunRecord> runs = runs_apart_by(1);
  const std::map<std::string, bool> higher_is_better{
      {"test_accuracy", true},      {"test_nll", false},      {"train_test_gap", false},
      {"calibration_error", false}, {"noisy_accuracy", true}, {"blurred_accuracy", true}};
  for (const auto& [measure, higher] : higher_is_better) {
    CAPTURE(measure);
    CHECK(find_comparison(runs, "e4m3-fft", measure).verdict == (higher ? "better" : "worse"));
    CHECK(find_comparison(runs, "e4m3-fft", measure, "fp32-direct", "fp32").verdict ==
          (higher ? "worse" : "better"));
  }
  // The columns are accuracy as trained, accuracy in fp32, NLL and the gap.
  CHECK_THAT(std::regex_replace(printed_verdicts(runs), std::regex(" +"), " "),
             ContainsSubstring("e4m3-fft 4 61.00% +1.00 [+0.98, +1.02] better worse worse worse"));
}

TEST_CASE("Seeds that agree on a few test images prove nothing", "[study]") {
  for (const auto& [measure, value] : all_measures(0)) {
    CAPTURE(measure);
    const std::string expected = measure == "test_nll" ? "equivalent" : "too few seeds";
    CHECK(find_comparison(runs_apart_by(0, 20), "e4m3-fft", measure).verdict == expected);
    CHECK(find_comparison(runs_apart_by(0), "e4m3-fft", measure).verdict == "equivalent");
  }
  const Comparison one_image = find_comparison(runs_apart_by(5, 20), "e4m3-fft", "test_accuracy");
  CHECK(one_image.verdict == "too few seeds");
  CHECK_THAT(one_image.test.high, Catch::Matchers::WithinAbs(5 + 3.1824 * 5 / 2, 1e-3));
}

TEST_CASE("The seeds that survive can make an arm worse, but not better or equivalent", "[study]") {
  const auto [change, whole, after_loss] =
      GENERATE(table<double, std::string, std::string>({{-1, "better", "too few seeds"},
                                                        {0, "equivalent", "too few seeds"},
                                                        {1, "worse", "worse"}}));
  const std::string measure = GENERATE("test_nll", "train_test_gap", "calibration_error");
  const size_t diverged = GENERATE(0, 1);  // The baseline's run, or the arm's.
  CAPTURE(change, measure, diverged);
  std::vector<RunRecord> runs = runs_apart_by(change);
  CHECK(find_comparison(runs, "e4m3-fft", measure).verdict == whole);

  runs[diverged].evaluations["as_trained"][measure] = std::nan("");
  const Comparison comparison = find_comparison(runs, "e4m3-fft", measure);
  CHECK(comparison.test.pairs == 3);
  CHECK(comparison.dropped == 1);
  CHECK(comparison.verdict == after_loss);
}

TEST_CASE("A margin changes the verdicts of its own measure", "[study]") {
  const Margins margins = parse_margins({"test_accuracy=1.5", "test_nll=2e-3"});
  for (const Comparison& each : compare_arms(runs_apart_by(1), margins)) {
    CAPTURE(each.measure);
    CHECK(each.margin == (margins.contains(each.measure) ? margins.at(each.measure) : 0.2));
    CHECK((each.verdict == "equivalent") == (each.measure == "test_accuracy"));
  }
  for (const std::string value : {"", "=", "=0", "=-1", "=nan", "=inf", "=1%"}) {
    CHECK_THROWS_WITH(parse_margins({"test_nll" + value}), ContainsSubstring("a positive number"));
  }
  CHECK_THROWS_WITH(parse_margins({"0.5"}), ContainsSubstring("measures are: test_accuracy"));
}

TEST_CASE("With no pairs, the output says why there is no table", "[study]") {
  CHECK_THAT(printed_verdicts({}), ContainsSubstring("no run has finished"));
  CHECK_THAT(printed_verdicts({run_scoring("fp32-direct", 0, 60), run_scoring("dropout", 1, 60)}),
             ContainsSubstring("\"small\" has no verdicts: no other arm has finished a seed") &&
                 !ContainsSubstring("scrambled"));
}

}  // namespace halfwave::training::testing
