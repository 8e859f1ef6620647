#include "ops/src/study/statistics.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_vector.hpp>
#include <cmath>
#include <random>

namespace halfwave::statistics {

using Catch::Matchers::WithinAbs;

TEST_CASE("Student's distribution matches the tables", "[statistics]") {
  CHECK_THAT(student_critical(0.025, 1), WithinAbs(12.7062, 1e-4));
  CHECK_THAT(student_critical(0.025, 2), WithinAbs(4.3027, 1e-4));
  CHECK_THAT(student_critical(0.025, 9), WithinAbs(2.2622, 1e-4));
  CHECK_THAT(student_critical(0.05, 4), WithinAbs(2.1318, 1e-4));
  CHECK_THAT(student_critical(0.005, 30), WithinAbs(2.7500, 1e-4));
  CHECK_THAT(student_critical(0.025, 999), WithinAbs(1.9623, 1e-4));
  CHECK_THAT(student_tail(1, 1), WithinAbs(0.25, 1e-15));
  CHECK_THAT(student_tail(-2.2622, 9), WithinAbs(0.975, 1e-5));
}

TEST_CASE("The paired test matches Student's sleep data of 1908", "[statistics]") {
  const PairedTest test = paired_test({1.2, 2.4, 1.3, 1.3, 0, 1, 1.8, 0.8, 4.6, 1.4}, 2.2930);
  CHECK_THAT(test.mean, WithinAbs(1.58, 1e-12));
  CHECK_THAT(test.low, WithinAbs(0.7001142, 1e-6));
  CHECK_THAT(test.high, WithinAbs(2.4598858, 1e-6));
  CHECK_THAT(test.p_difference, WithinAbs(0.002833, 1e-6));
  // The margin is the top of the 90% interval.
  CHECK_THAT(test.p_equivalence, WithinAbs(0.05, 1e-4));
}

TEST_CASE("Holm's correction steps down and never falls", "[statistics]") {
  CHECK_THAT(holm({0.01, 0.04, 0.03, 0.005}),
             Catch::Matchers::Approx(std::vector{0.03, 0.06, 0.06, 0.02}));
  CHECK(holm({0.6, 0.9}) == std::vector{1.0, 1.0});
  CHECK(holm({}).empty());
}

TEST_CASE("A family's p-values of both kinds are corrected, each in its own order",
          "[statistics]") {
  std::vector<PairedTest> family{{.p_difference = 0.01, .p_equivalence = 0.04},
                                 {.p_difference = 0.3, .p_equivalence = 0.015}};
  correct_family(family);
  CHECK(std::vector{family[0].p_difference, family[1].p_difference} == std::vector{0.02, 0.3});
  CHECK(std::vector{family[0].p_equivalence, family[1].p_equivalence} == std::vector{0.04, 0.03});
}

TEST_CASE("The deviation is at least the measure's resolution", "[statistics]") {
  const PairedTest alike = paired_test({5, 5, 5}, 0.2, 5);
  CHECK_THAT(alike.high, WithinAbs(5 + 4.3027 * 5 / std::sqrt(3), 1e-3));
  CHECK_THAT(alike.p_difference, WithinAbs(0.2254, 1e-4));
  CHECK(paired_test({1, 2, 3}, 0.2, 0.9).high == paired_test({1, 2, 3}, 0.2).high);
}

TEST_CASE("A verdict claims no more than its interval", "[statistics]") {
  const auto judge = [](const std::vector<double>& differences, Better better = Better::kHigher) {
    return std::string(verdict(paired_test(differences, 0.2), 0.2, better));
  };
  CHECK(judge({1.0, 1.1, 0.9}) == "better");
  CHECK(judge({1.0, 1.1, 0.9}, Better::kLower) == "worse");
  CHECK(judge({1.0, 1.1, 0.9}, Better::kUnknown) == "higher");
  CHECK(judge({-1.0, -1.1, -0.9}, Better::kUnknown) == "lower");
  CHECK(judge({-1.0, -1.1, -0.9}) == "worse");
  CHECK(judge({0.01, -0.01, 0}) == "equivalent");
  CHECK(judge({0, 0, 0}) == "equivalent");
  CHECK(judge({0.05, 0.051, 0.049}) == "equivalent");
  CHECK(judge({0.5, -0.5, 0}) == "too few seeds");
  CHECK(judge({0.1, -0.1, 0}) == "too few seeds");  // Only the 90% interval is inside the margin.
  CHECK(judge({5, 5}) == "too few seeds");
  CHECK(judge({}) == "too few seeds");
}

TEST_CASE("The pairs needed match the tables of power", "[statistics]") {
  const auto needed = [](double mean, double margin, int64_t family_size = 1) {
    return pairs_needed(paired_test({mean - 1, mean, mean + 1}, margin), margin, family_size);
  };
  // For a power of 0.8 against half a deviation, at the levels 0.05 and 0.01.
  CHECK(needed(0.5, 0.01) == 34);
  CHECK(std::abs(needed(-0.5, 0.01, 5) - 51) <= 1);
  CHECK(needed(0.1, 0.6) == 34);  // The margin is as far away.
  CHECK(needed(0, 1e-6) == kMostSeedsNeeded);
  CHECK(pairs_needed(paired_test({1}, 0.2), 0.2, 1) == kMinPairs);
}

TEST_CASE("With no true effect, a family makes a false claim about one time in 20",
          "[statistics]") {
  constexpr int kFamilies = 2000;
  std::mt19937 random(3);
  std::normal_distribution<double> normal;
  int false_claims = 0;
  for (int trial = 0; trial < kFamilies; ++trial) {
    std::vector<PairedTest> family(12);
    for (PairedTest& test : family) {
      std::vector<double> differences(10);
      for (double& difference : differences) difference = normal(random);
      test = paired_test(differences, 0.2);
    }
    correct_family(family);
    false_claims += std::ranges::any_of(family, [](const PairedTest& test) {
      return verdict(test, 0.2, Better::kHigher) != "too few seeds";
    });
  }
  CHECK_THAT(1.0 * false_claims / kFamilies, WithinAbs(0.05, 0.015));
}

}  // namespace halfwave::statistics
