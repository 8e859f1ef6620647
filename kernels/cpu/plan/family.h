// What the fused and staged engines offer on a CPU.
#pragma once

#include <iosfwd>

#include "kernels/choose/candidates.h"

namespace halfwave {

// Returns a reason against it, or else fills in the plan and returns nothing.
std::string_view on_cpu(const Task& task, Plan& plan);

// The lines of `explain` on the vectors and the workspace.
void write_cpu_plan(std::ostream& text, const Plan& plan, Role made);

}  // namespace halfwave
