// A filter so large that no tile's spectra fit the workspace is cut into parts. Each part is a
// convolution of its own, by another family. They are made and added up in fp64, which stands in
// for a direct sum.
#pragma once

#include <memory>
#include <ostream>

#include "kernels/core/planning/fft_sizes.h"
#include "kernels/core/request.h"

namespace halfwave {

struct Plan;

namespace parts {

struct Plan {
  // For one part of one filter, on one plane, with no padding.
  std::shared_ptr<const halfwave::Plan> each;
};

int64_t count(const Job& job, const Plan& plan);
void describe(std::ostream& text, const Job& job, const Plan& plan, Role made);
AxisPlans fft_sizes(const Plan& plan, Role made);

}  // namespace parts
}  // namespace halfwave
