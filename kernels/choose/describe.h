// Plans and choices in words.
#pragma once

#include <string>

#include "kernels/choose/choice.h"

namespace halfwave {

// Why the winner won, with the times that were compared.
std::string describe(const Candidates& candidates, const Choice& choice);

// The FFT sizes of the transform that makes a result.
const AxisPlans& axes_making(const Plan& plan, Role made);

// The transform, the tiles and the kernel, each after a line break. Direct convolution has none.
std::string describe(const Problem& problem, const Plan& plan, const Device& device, Role made);

}  // namespace halfwave
