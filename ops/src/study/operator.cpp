// The statistics, for `halfwave.study`.
#include <torch/library.h>

#include <string>
#include <tuple>
#include <vector>

#include "ops/src/study/statistics.h"

namespace halfwave::statistics {
namespace {

BySeed by_seed(const std::vector<double>& values) {
  BySeed result;
  for (uint32_t seed = 0; seed < values.size(); ++seed) result[seed] = values[seed];
  return result;
}

/// Each arm's verdict, and its figures in the order in which Python's `compare` reads them.
std::tuple<std::vector<std::string>, std::vector<std::vector<double>>> compare_arms(
    const std::vector<std::vector<double>>& arms, const std::vector<double>& baseline,
    double margin) {
  std::vector<Contrast> family;
  family.reserve(arms.size());
  for (const auto& arm : arms) family.push_back({by_seed(arm), by_seed(baseline)});
  std::vector<std::string> verdicts;
  std::vector<std::vector<double>> figures;
  for (const Outcome& outcome : compare_family(family, margin)) {
    const PairedTest& test = outcome.test;
    verdicts.emplace_back(outcome.verdict);
    figures.push_back({static_cast<double>(test.pairs), static_cast<double>(outcome.dropped),
                       static_cast<double>(outcome.seeds_needed), outcome.arm_mean,
                       outcome.baseline_mean, test.mean, test.low, test.high, test.p_difference,
                       test.p_equivalence});
  }
  return {verdicts, figures};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(halfwave, library) {
  library.def("_compare_arms(float[][] arms, float[] baseline, float margin) -> (str[], float[][])",
              TORCH_FN(compare_arms));
}

}  // namespace halfwave::statistics
