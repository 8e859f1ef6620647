#include "training/study/verdicts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "training/console.h"
#include "training/study/protocol.h"

namespace halfwave::training {
namespace {

using statistics::Better;

struct Measure {
  const char* name;
  double margin;  ///< By default.
  Better better;
  bool counts_images = true;  ///< So one test image moves it by a whole step.
};

constexpr double kMarginPoints = 0.2;
constexpr double kMarginNats = 0.01;
constexpr std::array kMeasures{Measure{"test_accuracy", kMarginPoints, Better::kHigher},
                               Measure{"test_nll", kMarginNats, Better::kLower, false},
                               Measure{"train_test_gap", kMarginPoints, Better::kLower},
                               Measure{"calibration_error", kMarginPoints, Better::kLower},
                               Measure{"noisy_accuracy", kMarginPoints, Better::kHigher},
                               Measure{"blurred_accuracy", kMarginPoints, Better::kHigher}};

double margin_of(const Measure& measure, const Margins& margins) {
  return margins.contains(measure.name) ? margins.at(measure.name) : measure.margin;
}

/// Each is an arm and its baseline.
std::vector<std::pair<std::string, std::string>> contrasts() {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const auto& [name, treatment] : all_arms()) {
    if (name != kBaselineArm) pairs.emplace_back(name, kBaselineArm);
    if (!treatment.noise_format.empty()) pairs.emplace_back(name, treatment.noise_format + "-fft");
  }
  return pairs;
}

std::vector<Comparison> compare_family(const std::vector<RunRecord>& runs,
                                       const std::string& setting, const std::string& evaluation,
                                       const Measure& measure, double margin) {
  std::map<std::string, statistics::BySeed> values;
  double resolution = 0;
  for (const RunRecord& run : runs) {
    if (run.setting != setting) continue;
    values[run.arm][run.seed] = run.evaluations.at(evaluation).at(measure.name);
    if (measure.counts_images) resolution = 100 / static_cast<double>(run.test_images);
  }
  auto names = contrasts();
  std::erase_if(names, [&](const auto& pair) {
    return !values.contains(pair.first) || !values.contains(pair.second);
  });
  std::vector<statistics::Contrast> family;
  family.reserve(names.size());
  for (const auto& [arm, baseline] : names) family.push_back({values[arm], values[baseline]});

  std::vector<Comparison> comparisons;
  for (const auto& outcome :
       statistics::compare_family(family, margin, measure.better, resolution)) {
    const auto& [arm, baseline] = names[comparisons.size()];
    comparisons.push_back({setting, evaluation, measure.name, arm, baseline, margin,
                           outcome.arm_mean, outcome.baseline_mean, outcome.dropped, outcome.test,
                           std::string(outcome.verdict)});
  }
  return comparisons;
}

bool has_diverged(const RunRecord& run) {
  return std::ranges::any_of(run.evaluations, [](const auto& evaluation) {
    return !std::isfinite(evaluation.second.at("test_nll"));
  });
}

std::string interval(const statistics::PairedTest& test) {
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

Margins parse_margins(const std::vector<std::string>& texts) {
  Margins margins;
  for (const std::string& text : texts) {
    const std::string name = text.substr(0, text.find('='));
    if (std::ranges::count(kMeasures, name, &Measure::name) == 0) {
      std::string message = "--margin takes MEASURE=VALUE, not \"" + text + "\". The measures are:";
      for (const Measure& measure : kMeasures) message.append(" ").append(measure.name);
      throw std::invalid_argument(message);
    }
    char* end = nullptr;
    const double margin = std::strtod(&text[std::min(name.size() + 1, text.size())], &end);
    if (*end != '\0' || !std::isfinite(margin) || margin <= 0) {
      throw std::invalid_argument("--margin " + text + ": a margin must be a positive number");
    }
    margins[name] = margin;
  }
  return margins;
}

std::vector<Comparison> compare_arms(const std::vector<RunRecord>& runs, const Margins& margins) {
  std::vector<Comparison> comparisons;
  for (const Setting& setting : all_settings({})) {
    for (const char* evaluation : {"as_trained", "fp32"}) {
      for (const Measure& measure : kMeasures) {
        std::ranges::move(
            compare_family(runs, setting.name, evaluation, measure, margin_of(measure, margins)),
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
                    const Margins& margins, std::ostream& out) {
  if (runs.empty()) {
    out << "\nThere are no verdicts: no run has finished.\n";
    return;
  }
  out << "\nVerdicts are Holm-corrected. \"Equivalent\" is within these margins, in points or, for "
         "NLL, nats:\n";
  for (const Measure& measure : kMeasures) {
    out << "  " << measure.name << '=' << margin_of(measure, margins);
  }
  out << '\n';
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
