// How one engine would do a job. docs/internals/architecture.md says what a family must provide.
#pragma once

#include <variant>

#include "kernels/causal/plan.h"
#include "kernels/choose/parts.h"
#include "kernels/cpu/plan/plan.h"
#include "kernels/dense/plan.h"
#include "kernels/direct/plan.h"
#include "kernels/line/plan.h"
#include "kernels/passes/plan.h"
#include "kernels/plane/plan.h"
#include "kernels/spectral/plan.h"
#include "kernels/toeplitz/plan.h"

namespace halfwave {

struct Plan {
  Job job;
  std::variant<direct::Plan, spectral::Plan, plane::Plan, line::Plan, dense::Plan, cpu::Plan,
               toeplitz::Plan, causal::Plan, passes::Plan, parts::Plan>
      family;
  int64_t workspace = 0;
  PerResult<double> seconds{};
  PerResult<bool> makes{true, true, true};
  bool transposes = false;  // The job is on contiguous copies of channels-last tensors.

  // Whether a check follows the engine. Causal sums have their own, and parts need none.
  [[nodiscard]] bool checked() const {
    return job.checked() && !std::holds_alternative<causal::Plan>(family) &&
           !std::holds_alternative<parts::Plan>(family);
  }
};

// The job's precision is the one that was named, or else the engine's own for such tensors.
Job make_job(const Problem& problem, const Request& request, const Device& device, Engine engine);

// By the family that serves the job's engine on such a problem.
Supported<Plan> make_plan(const Job& job);

// The same, but on contiguous copies where those are quicker and fit the workspace limit.
// Large tiles leave the plane kernel's blocks too few channels to fill a sector.
Supported<Plan> make_plan_in_either_layout(const Job& job);

// For the output and the input's gradient, where they must be causal to the bit.
Supported<Plan> make_causal_plan(Job job);

// A direct sum's time grows with the filter. Beyond so many taps, a wider transform may stand in.
inline constexpr int64_t kLongestDirect = 4096;

// What stands in for a checked job's repairs on a GPU, by passes.
std::optional<Job> stand_in_for(const Job& job);

// For a job whose filter is too large for any family.
Supported<Plan> make_plan_in_parts(const Job& job);

AxisPlans fft_sizes(const Plan& plan, Role made);

}  // namespace halfwave
