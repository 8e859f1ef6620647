// Which engines may run a problem, and which of them makes each result.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "kernels/choose/plan.h"

namespace halfwave {

struct Candidates {
  std::vector<Plan> plans;              // Direct convolution, if it is among them, comes last.
  std::string_view reason{};            // If there is only one: why.
  bool expects_both_gradients = false;  // A network's first layer needs only the weight's.
};

// Throws std::runtime_error, with the reason, if the request cannot be served.
Candidates find_candidates(const Problem& problem, const Request& request, const Device& device);

struct Choice {
  size_t winner = 0;                           // Among the candidates.
  std::vector<std::optional<double>> seconds;  // Of each, unless it was left out of the timing.
  bool timed = false;
  bool shared = false;  // It wins only because it makes both gradients.
};

Choice choose_by_estimate(const Candidates& candidates, Role made);

// The candidates that have a chance. Once direct convolution is timed, that replaces its estimate.
std::vector<size_t> worth_timing(const Candidates& candidates, Role made,
                                 std::optional<double> direct_seconds = {});
// At least one candidate has a time.
Choice choose_by_time(const Candidates& candidates, std::vector<std::optional<double>> seconds);

// Why the winner won, with the times that were compared.
std::string describe(const Candidates& candidates, const Choice& choice);
// The transform, the tiles and the kernel, each after a line break. Direct convolution has none.
std::string describe(const Plan& plan, Role made);

}  // namespace halfwave
