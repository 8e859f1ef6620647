#include "ops/src/engines/wide.h"

#include <ATen/ops/ones_like.h>
#include <ATen/ops/where.h>

#include <cmath>

#include "ops/src/error/factors.h"
#include "ops/src/gpu.h"

namespace halfwave {

at::Tensor run_one(const Plan& plan, Role made, const PerResult<at::Tensor>& tensors) {
  if (made == Role::kOutput) return run_forward(plan, {tensors.input, tensors.taps, {}});
  const bool of_input = made == Role::kInput;
  return run_backward(plan, {tensors.output, tensors.input, tensors.taps},
                      {of_input, !of_input, false})[of_input ? 0 : 1];
}

at::Tensor wide_result(const Job& job, Role made, const PerResult<at::Tensor>& tensors,
                       const Bilinear& transformed) {
  const at::Tensor one = tensors[made].new_ones({}, at::kDouble);
  at::Tensor noise = one.mul(kWideNoise);
  at::Tensor integers = one.to(at::kBool);
  PerResult<at::Tensor> finite;
  finite[made] = one.expand(tensors[made].sizes());
  for (const Role role : kResults) {
    if (role == made) continue;
    finite[role] = tensors[role].to(at::kDouble).nan_to_num(0, 0, 0);
    integers = integers.logical_and(finite[role].frac().eq(0).all());
    noise = noise.mul(plane_norms(finite[role].reshape({1, 1, -1})).squeeze());
  }
  at::Tensor result = transformed(finite);
  result = at::where(integers, result.round(), result);
  result.masked_fill_(result.abs().lt(noise), 0);
  const bool can_wait = one.is_cpu() || (one.is_cuda() && !gpu::capturing(one.device()));
  for (const Role role : kResults) {
    if (role == made) continue;
    const at::Tensor lost = tensors[role].isfinite().logical_not();
    if (can_wait && !lost.any().item<bool>()) continue;
    if (role == Role::kTaps && made == Role::kOutput && job.request.multiplies_padding) {
      result.movedim(1, -1).masked_fill_(lost.flatten(1).any(1), NAN);
      continue;
    }
    PerResult<at::Tensor> marks = finite;
    for (const Role each : kResults) {
      if (each != made)
        marks[each] = each == role ? lost.to(at::kDouble) : at::ones_like(finite[each]);
    }
    result.masked_fill_(transformed(marks).gt(0.5), NAN);
  }
  return result;
}

at::Tensor group_of(const Problem& problem, Role role, const at::Tensor& all, Range items,
                    int64_t group) {
  const int64_t width = role == Role::kInput ? problem.group_inputs : problem.group_outputs;
  return role == Role::kTaps
             ? all.narrow(0, group * width, width)
             : all.narrow(0, items.first, items.count).narrow(1, group * width, width);
}

}  // namespace halfwave
