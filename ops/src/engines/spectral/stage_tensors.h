// The plan's matrices and twiddles as tensors, kept from call to call.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "kernels/core/request.h"
#include "kernels/core/tables.h"

namespace halfwave {

struct StageTensors {
  at::Tensor matrix;
  // [frequency, 1, remaining position, 1] and [frequency, 2, remaining position, 1], holding the
  // real part and (-imaginary, imaginary). Undefined for an axis's last stage.
  at::Tensor twiddle_real;
  at::Tensor twiddle_cross;
};

// The stages of one axis, in the plan's `sums` format. Matrices are rounded unless for the taps.
std::vector<StageTensors> stage_tensors(const Axis& axis, const AxisPlan& axis_plan, Role role,
                                        const Job& job, at::Device device);

}  // namespace halfwave
