#include "ops/src/study/statistics.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <utility>

namespace halfwave::statistics {
namespace {

constexpr std::string_view kUndecided = "too few seeds";

/// P(|T| < sqrt(degrees) tan(angle)). With whole degrees of freedom the density is a power of
/// cos(angle), and integrating it by parts leaves a finite sum.
double central_mass(double angle, int64_t degrees) {
  const bool odd = degrees % 2 == 1;
  const double cosine = std::cos(angle);
  double sum = 0;
  double term = odd ? cosine : 1;
  for (int64_t power = odd ? 1 : 0; power <= degrees - 2; power += 2) {
    sum += term;
    term *= cosine * cosine * static_cast<double>(power + 1) / static_cast<double>(power + 2);
  }
  sum *= std::sin(angle);
  return std::clamp(odd ? (angle + sum) * 2 / std::numbers::pi : sum, -1.0, 1.0);
}

Outcome compare_pair(const Contrast& contrast, double margin, double resolution) {
  Outcome outcome;
  std::vector<double> differences;
  for (const auto& [seed, value] : contrast.arm) {
    const bool is_paired = contrast.baseline.contains(seed);
    if (!std::isfinite(value) || (is_paired && !std::isfinite(contrast.baseline.at(seed)))) {
      ++outcome.dropped;
    } else if (is_paired) {
      differences.push_back(value - contrast.baseline.at(seed));
      outcome.arm_mean += value;
    }
  }
  outcome.test = paired_test(differences, margin, resolution);
  outcome.arm_mean /= static_cast<double>(differences.size());
  outcome.baseline_mean = outcome.arm_mean - outcome.test.mean;
  return outcome;
}

}  // namespace

double student_tail(double t, int64_t degrees) {
  return (1 - central_mass(std::atan(t / std::sqrt(degrees)), degrees)) / 2;
}

double student_critical(double tail, int64_t degrees) {
  double low = 0;
  double high = std::numbers::pi / 2;
  for (int halving = 0; halving < std::numeric_limits<double>::digits; ++halving) {
    const double middle = (low + high) / 2;
    (central_mass(middle, degrees) < 1 - 2 * tail ? low : high) = middle;
  }
  return std::sqrt(degrees) * std::tan(low);
}

std::vector<double> holm(const std::vector<double>& p_values) {
  std::vector<size_t> order(p_values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t index) { return p_values[index]; });
  std::vector<double> adjusted(p_values.size());
  auto remaining = static_cast<double>(p_values.size());
  double highest = 0;
  for (const size_t index : order) {
    highest = std::max(highest, remaining * p_values[index]);
    adjusted[index] = std::min(highest, 1.0);
    remaining -= 1;
  }
  return adjusted;
}

PairedTest paired_test(const std::vector<double>& differences, double margin, double resolution) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const auto count = static_cast<double>(differences.size());
  const double mean = std::accumulate(differences.begin(), differences.end(), 0.0) / count;
  PairedTest test{.pairs = std::ssize(differences), .mean = mean, .low = kNan, .high = kNan};
  if (test.pairs < kMinPairs) return test;

  double squares = 0;
  for (const double difference : differences) squares += (difference - mean) * (difference - mean);
  const double deviation = std::max(std::sqrt(squares / (count - 1)), resolution);
  const double standard_error = deviation / std::sqrt(count);
  const int64_t degrees = test.pairs - 1;
  const double half_width = student_critical(kAlpha / 2, degrees) * standard_error;
  test.low = mean - half_width;
  test.high = mean + half_width;
  // Where all differences are the same, 0 / 0 must be 0.
  const auto to_t = [&](double distance) { return distance == 0 ? 0 : distance / standard_error; };
  test.p_difference = 2 * student_tail(to_t(std::abs(mean)), degrees);
  test.p_equivalence = student_tail(to_t(margin - std::abs(mean)), degrees);
  return test;
}

void correct_family(std::vector<PairedTest>& family) {
  for (const auto p_value : {&PairedTest::p_difference, &PairedTest::p_equivalence}) {
    std::vector<double> raw;
    raw.reserve(family.size());
    for (const PairedTest& test : family) raw.push_back(test.*p_value);
    const std::vector<double> adjusted = holm(raw);
    for (size_t i = 0; i < family.size(); ++i) family[i].*p_value = adjusted[i];
  }
}

std::string_view verdict(const PairedTest& test, double margin, Better better) {
  if (test.p_equivalence < kAlpha && -margin < test.low && test.high < margin) return "equivalent";
  if (test.p_difference >= kAlpha) return kUndecided;
  if (better == Better::kUnknown) return test.mean > 0 ? "higher" : "lower";
  return (test.mean > 0) == (better == Better::kHigher) ? "better" : "worse";
}

int64_t pairs_needed(const PairedTest& test, double margin, int64_t family_size) {
  if (test.pairs < kMinPairs) return kMinPairs;
  constexpr double kMissRate = 0.2;
  const double deviation = (test.high - test.mean) / student_critical(kAlpha / 2, test.pairs - 1) *
                           std::sqrt(test.pairs);
  // Holm's strictest level, since the test's rank in the family may change.
  const double level = kAlpha / static_cast<double>(family_size);
  const auto suffice = [&](int64_t pairs) {
    const auto clears = [&](double distance, double tail) {
      const double t = student_critical(tail, pairs - 1) + student_critical(kMissRate, pairs - 1);
      return distance >= t * deviation / std::sqrt(pairs);
    };
    return clears(std::abs(test.mean), level / 2) ||
           clears(margin - std::abs(test.mean), std::min(level, kAlpha / 2));
  };
  int64_t too_few = test.pairs;
  int64_t enough = too_few + 1;
  while (enough < kMostSeedsNeeded && !suffice(enough)) {
    too_few = std::exchange(enough, std::min(2 * enough, kMostSeedsNeeded));
  }
  while (enough - too_few > 1) {
    const int64_t middle = std::midpoint(too_few, enough);
    (suffice(middle) ? enough : too_few) = middle;
  }
  return enough;
}

std::vector<Outcome> compare_family(const std::vector<Contrast>& family, double margin,
                                    Better better, double resolution) {
  std::vector<Outcome> outcomes;
  std::vector<PairedTest> tests;
  for (const Contrast& contrast : family) {
    outcomes.push_back(compare_pair(contrast, margin, resolution));
    tests.push_back(outcomes.back().test);
  }
  correct_family(tests);
  for (size_t i = 0; i < outcomes.size(); ++i) {
    Outcome& outcome = outcomes[i];
    outcome.test = tests[i];
    outcome.verdict = verdict(outcome.test, margin, better);
    if (outcome.dropped > 0) {
      // The seeds that survived are no fair sample of the arm.
      if (outcome.verdict != "worse") outcome.verdict = kUndecided;
    } else if (outcome.verdict == kUndecided) {
      outcome.seeds_needed = pairs_needed(outcome.test, margin, std::ssize(family));
    }
  }
  return outcomes;
}

}  // namespace halfwave::statistics
