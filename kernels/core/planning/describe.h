// The lines of `explain` that families share. Each starts with a line break.
#pragma once

#include <ostream>

#include "kernels/core/planning/chunks.h"
#include "kernels/core/tiling.h"

namespace halfwave {

void describe_transform(std::ostream& text, const Job& job, const AxisPlans& sizes);
// The transform of the tiles that make a result, and their number if there are several.
void describe_tiling(std::ostream& text, const Job& job, const Tilings& tilings, Role made);
void describe_chunks(std::ostream& text, const Chunks& chunks);

}  // namespace halfwave
