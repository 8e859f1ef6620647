// Paired t tests, Holm's correction and verdicts, for `halfwave.study` and for the programs' study.
// No torch header.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

namespace halfwave::statistics {

constexpr double kAlpha = 0.05;
/// Two differences can agree by luck and make an interval of no width.
constexpr int64_t kMinPairs = 3;
constexpr int64_t kMostSeedsNeeded = 10'000;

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

/// Which way a measure improves, if that is known.
enum class Better { kHigher, kLower, kUnknown };

/// "equivalent", "too few seeds", or a difference: "better" or "worse" if `better` is known, and
/// else "higher" or "lower". A verdict needs both its test and the interval. A difference that is
/// certain but inside the margin is "equivalent".
std::string_view verdict(const PairedTest& test, double margin, Better better);

/// The pairs that would give a verdict about four times in five, if the mean and the deviation
/// that `test` saw were the true ones. It stops at kMostSeedsNeeded.
int64_t pairs_needed(const PairedTest& test, double margin, int64_t family_size);

/// A value that is not finite stands for a run that failed.
using BySeed = std::map<uint32_t, double>;

struct Contrast {
  BySeed arm;
  BySeed baseline;
};

struct Outcome {
  double arm_mean = 0;
  double baseline_mean = 0;
  int64_t dropped = 0;  ///< Seeds left out because a run failed.
  PairedTest test;
  std::string_view verdict;
  int64_t seeds_needed = 0;  ///< For an open verdict that more seeds can settle, or 0.
};

/// Compares each arm with its baseline, seed by seed, and corrects over them all.
std::vector<Outcome> compare_family(const std::vector<Contrast>& family, double margin,
                                    Better better = Better::kUnknown, double resolution = 0);

}  // namespace halfwave::statistics
