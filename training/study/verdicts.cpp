#include "training/study/verdicts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "training/console.h"
#include "training/study/protocol.h"

namespace halfwave::training {
namespace {

struct Measure {
  const char* name;
  double margin;
  bool higher_is_better;
  bool counts_images = true;  ///< So one test image moves it by a whole step.
};

constexpr double kMarginPoints = 0.2;
constexpr double kMarginNats = 0.01;
constexpr std::array kMeasures{Measure{"test_accuracy", kMarginPoints, true},
                               Measure{"test_nll", kMarginNats, false, false},
                               Measure{"train_test_gap", kMarginPoints, false},
                               Measure{"calibration_error", kMarginPoints, false},
                               Measure{"noisy_accuracy", kMarginPoints, true},
                               Measure{"blurred_accuracy", kMarginPoints, true}};

using BySeed = std::map<uint32_t, double>;
using ByArm = std::map<std::string, BySeed>;

/// Each is an arm and its baseline.
std::vector<std::pair<std::string, std::string>> contrasts() {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const auto& [name, treatment] : all_arms()) {
    if (name != kBaselineArm) pairs.emplace_back(name, kBaselineArm);
    if (!treatment.noise_format.empty()) pairs.emplace_back(name, treatment.noise_format + "-fft");
  }
  return pairs;
}

/// `comparison` comes with its names and margin. A seed with a NaN has no difference to give.
Comparison compare_pair(Comparison comparison, const BySeed& arm, const BySeed& baseline,
                        double resolution) {
  std::vector<double> differences;
  for (const auto& [seed, value] : arm) {
    const bool is_paired = baseline.contains(seed);
    if (!std::isfinite(value) || (is_paired && !std::isfinite(baseline.at(seed)))) {
      ++comparison.dropped;
    } else if (is_paired) {
      differences.push_back(value - baseline.at(seed));
      comparison.arm_mean += value;
    }
  }
  comparison.test = paired_test(differences, comparison.margin, resolution);
  comparison.arm_mean /= static_cast<double>(differences.size());
  comparison.baseline_mean = comparison.arm_mean - comparison.test.mean;
  return comparison;
}

std::vector<Comparison> compare_family(const std::vector<RunRecord>& runs,
                                       const std::string& setting, const std::string& evaluation,
                                       const Measure& measure) {
  ByArm values;
  double resolution = 0;
  for (const RunRecord& run : runs) {
    if (run.setting != setting) continue;
    values[run.arm][run.seed] = run.evaluations.at(evaluation).at(measure.name);
    if (measure.counts_images) resolution = 100 / static_cast<double>(run.test_images);
  }
  std::vector<Comparison> family;
  std::vector<PairedTest> tests;
  for (const auto& [arm, baseline] : contrasts()) {
    if (!values.contains(arm) || !values.contains(baseline)) continue;
    family.push_back(compare_pair(
        {setting, evaluation, measure.name, arm, baseline, measure.margin, 0, 0, 0, {}, {}},
        values[arm], values[baseline], resolution));
    tests.push_back(family.back().test);
  }
  correct_family(tests);
  for (size_t i = 0; i < family.size(); ++i) {
    family[i].test = tests[i];
    family[i].verdict = verdict(tests[i], measure.margin, measure.higher_is_better);
    // The seeds that survived are no fair sample of the arm.
    if (family[i].dropped > 0 && family[i].verdict != "worse") family[i].verdict = kUndecided;
  }
  return family;
}

bool has_diverged(const RunRecord& run) {
  return std::ranges::any_of(run.evaluations, [](const auto& evaluation) {
    return !std::isfinite(evaluation.second.at("test_nll"));
  });
}

std::string interval(const PairedTest& test) {
  if (std::isnan(test.low)) return "-";
  return "[" + signed_fixed(test.low, 2) + ", " + signed_fixed(test.high, 2) + "]";
}

void print_setting(const std::string& setting, const std::vector<Comparison>& comparisons,
                   std::ostream& out) {
  std::vector<std::vector<std::string>> rows{{"arm", "seeds", "accuracy", "change", "95% interval",
                                              "verdict", "run in fp32", "NLL", "train-test gap"}};
  for (const Comparison& row : comparisons) {
    if (row.setting != setting || row.evaluation != "as_trained" ||
        row.measure != "test_accuracy" || row.test.pairs == 0) {
      continue;
    }
    const auto verdict_on = [&](const std::string& evaluation, const std::string& measure) {
      return std::ranges::find_if(comparisons,
                                  [&](const Comparison& other) {
                                    return other.setting == setting && other.arm == row.arm &&
                                           other.baseline == row.baseline &&
                                           other.evaluation == evaluation &&
                                           other.measure == measure;
                                  })
          ->verdict;
    };
    const std::string seeds = std::to_string(row.test.pairs);
    if (rows.size() == 1) rows.push_back({row.baseline, seeds, fixed(row.baseline_mean, 2) + "%"});
    rows.push_back({row.baseline == kBaselineArm ? row.arm : "  against " + row.baseline, seeds,
                    fixed(row.arm_mean, 2) + "%", signed_fixed(row.test.mean, 2),
                    interval(row.test), row.verdict, verdict_on("fp32", "test_accuracy"),
                    verdict_on("as_trained", "test_nll"),
                    verdict_on("as_trained", "train_test_gap")});
  }
  if (rows.size() == 1) {
    out << "\nSetting \"" << setting << "\" has no verdicts: no other arm has finished a seed that "
        << kBaselineArm << " has.\n";
    return;
  }
  out << "\nSetting \"" << setting << "\": test accuracy against " << kBaselineArm << '\n';
  print_table(out, rows, "lrrrrllll");
}

}  // namespace

std::vector<Comparison> compare_arms(const std::vector<RunRecord>& runs) {
  std::vector<Comparison> comparisons;
  for (const Setting& setting : all_settings({})) {
    for (const char* evaluation : {"as_trained", "fp32"}) {
      for (const Measure& measure : kMeasures) {
        std::ranges::move(compare_family(runs, setting.name, evaluation, measure),
                          std::back_inserter(comparisons));
      }
    }
  }
  return comparisons;
}

void print_costs(const std::vector<CostRecord>& costs, std::ostream& out) {
  if (costs.empty()) return;
  std::vector<std::vector<std::string>> rows{{"arm", "engine", "time", "peak memory", "energy"}};
  for (const CostRecord& cost : costs) {
    rows.push_back({cost.arm, cost.engine, fixed(1e3 * cost.step_seconds, 2) + " ms",
                    fixed(static_cast<double>(cost.peak_bytes) / 1e6, 1) + " MB",
                    std::isnan(cost.step_joules) ? "-" : fixed(cost.step_joules, 3) + " J",
                    cost.simulated ? "(the cost of the simulation, not of the format)" : ""});
  }
  out << "\nThe cost of a training step\n";
  print_table(out, rows, "llrrrl");
}

void print_verdicts(const std::vector<RunRecord>& runs, const std::vector<Comparison>& comparisons,
                    std::ostream& out) {
  if (runs.empty()) {
    out << "\nThere are no verdicts: no run has finished.\n";
    return;
  }
  out << "\nVerdicts are Holm-corrected. \"Equivalent\" is within " << kMarginPoints
      << " points, or " << kMarginNats << " nats of NLL.\n";
  for (const RunRecord& run : runs) {
    if (!has_diverged(run)) continue;
    out << "Diverged: " << run.arm << " in \"" << run.setting << "\" with seed " << run.seed
        << ". Its predictions count as wrong. Its NLL, gap and calibration are left out, so no "
           "comparison with this arm is \"better\" or \"equivalent\" in them.\n";
  }
  for (const Setting& setting : all_settings({})) {
    if (std::ranges::count(runs, setting.name, &RunRecord::setting) == 0) continue;
    print_setting(setting.name, comparisons, out);
  }
}

}  // namespace halfwave::training
