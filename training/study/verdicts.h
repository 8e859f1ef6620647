// From finished runs to comparisons, and from those to tables.
#pragma once

#include <ostream>
#include <vector>

#include "training/study/records.h"

namespace halfwave::training {

/// Compares each arm with the baseline, and a noise arm also with its format, seed by seed. The
/// comparisons of one setting, evaluation and measure are a family for Holm's correction.
std::vector<Comparison> compare_arms(const std::vector<RunRecord>& runs);

void print_costs(const std::vector<CostRecord>& costs, std::ostream& out);

void print_verdicts(const std::vector<RunRecord>& runs, const std::vector<Comparison>& comparisons,
                    std::ostream& out);

}  // namespace halfwave::training
