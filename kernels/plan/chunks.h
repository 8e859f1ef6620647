// Cuts the work of the engines that keep spectra in memory into pieces under the workspace limit.
#pragma once

#include "kernels/plan/plan.h"

namespace halfwave {

// Sets the plan's chunks and workspace. The problem is not empty.
void plan_chunks(const Problem& problem, int64_t limit, Plan& plan);

}  // namespace halfwave
