// Paired t tests, Holm's correction and verdicts.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace halfwave::training {

constexpr double kAlpha = 0.05;
/// Two differences can agree by luck and make an interval of no width.
constexpr int64_t kMinPairs = 3;
constexpr std::string_view kUndecided = "too few seeds";

/// P(T > t) under Student's distribution.
double student_tail(double t, int64_t degrees);

/// The t whose tail is `tail`, for tails up to one half.
double student_critical(double tail, int64_t degrees);

/// Holm's step-down adjustment, in the order given.
std::vector<double> holm(const std::vector<double>& p_values);

struct PairedTest {
  int64_t pairs = 0;
  double mean = 0;
  double low = 0;   ///< Of the 95% interval. NaN with under kMinPairs pairs.
  double high = 0;  ///< Likewise.
  double p_difference = 1;
  double p_equivalence = 1;  ///< The larger of two one-sided tests, against -margin and +margin.
};

/// `resolution` is the step in which the measure moves, or 0. Coarse differences can all agree by
/// luck, so their deviation is taken to be at least one step.
PairedTest paired_test(const std::vector<double>& differences, double margin,
                       double resolution = 0);

/// Applies Holm's correction to both kinds of p-value.
void correct_family(std::vector<PairedTest>& family);

/// "equivalent", "better", "worse" or "too few seeds". A verdict needs both its test and the
/// interval. A difference that is certain but inside the margin is "equivalent".
std::string_view verdict(const PairedTest& test, double margin, bool higher_is_better);

}  // namespace halfwave::training
