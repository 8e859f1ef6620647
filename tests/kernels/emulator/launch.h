// Compiles a plane kernel's generated source for the CPU, and runs it there.
#pragma once

#include "kernels/plan/plane_plan.h"

namespace halfwave::emulator {

void launch_plane(const PlaneLaunch& launch, const PlaneArguments& arguments);

}  // namespace halfwave::emulator
