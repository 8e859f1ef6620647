// The estimated times of the FFT engines. A GPU's are those of an H200.
#pragma once

#include "kernels/choose/candidates.h"
#include "kernels/plane/arrangement.h"

namespace halfwave {

// No FFT engine is expected to make any result in less.
double least_fft_seconds(const Task& task);

PerResult<double> lines_seconds(const Problem& problem, const LinePlan& line);
PerResult<double> planes_seconds(const Problem& problem, const Plan& plan, const Device& device);
PerResult<double> vendor_seconds(const Task& task, const Plan& plan);

// Of the plane kernel, for one result alone.
PlaneLaunch launch_making(const Problem& problem, const Plan& plan, const Device& device,
                          Role made);

}  // namespace halfwave
