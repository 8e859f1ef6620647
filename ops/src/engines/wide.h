// A transform in fp64, in place of a direct sum.
#pragma once

#include <functional>

#include "ops/src/engines/run.h"

namespace halfwave {

// Makes one result from the other two tensors, of one group. The result's own gives only its sizes.
using Bilinear = std::function<at::Tensor(const PerResult<at::Tensor>&)>;

at::Tensor run_one(const Plan& plan, Role made, const PerResult<at::Tensor>& tensors);

// What lies under the noise of operands of norm 1 becomes zero.
inline constexpr double kWideNoise = 0x1p-47;

// `transformed` gets finite tensors in fp64. What a sample that is not finite reaches becomes NaN.
at::Tensor wide_result(const Job& job, Role made, const PerResult<at::Tensor>& tensors,
                       const Bilinear& transformed);

// The part of a tensor in `role` that belongs to these items and one group.
at::Tensor group_of(const Problem& problem, Role role, const at::Tensor& all, Range items,
                    int64_t group);

}  // namespace halfwave
