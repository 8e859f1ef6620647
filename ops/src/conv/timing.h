// Times engines against each other, on tensors made for the purpose.
#pragma once

#include <optional>
#include <vector>

#include "ops/src/engines/run.h"

namespace halfwave {

// The seconds that each plan takes to make one result, or nothing for one that runs out of memory.
// The plans share a problem. This waits for the device, which must not be capturing a graph.
std::vector<std::optional<double>> time_plans(const std::vector<Plan>& plans, Role made,
                                              at::Device device);

}  // namespace halfwave
