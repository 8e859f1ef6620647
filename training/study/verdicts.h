// From finished runs to comparisons, and from those to tables.
#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "training/study/records.h"

namespace halfwave::training {

/// Reads texts such as "test_nll=0.02". Throws std::invalid_argument.
Margins parse_margins(const std::vector<std::string>& texts);

/// Compares each arm with the baseline, and a noise arm also with its format, seed by seed. The
/// comparisons of one setting, evaluation and measure are a family for Holm's correction. A measure
/// that `margins` lacks has its default.
std::vector<Comparison> compare_arms(const std::vector<RunRecord>& runs,
                                     const Margins& margins = {});

void print_costs(const std::vector<CostRecord>& costs, std::ostream& out);

void print_verdicts(const std::vector<RunRecord>& runs, const std::vector<Comparison>& comparisons,
                    const Margins& margins, std::ostream& out);

}  // namespace halfwave::training
