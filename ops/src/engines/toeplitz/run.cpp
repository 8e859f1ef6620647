// Hands tensors to the Toeplitz kernels.
#include "ops/src/engines/common/results.h"
#include "ops/src/engines/toeplitz/engine.h"
#include "ops/src/error/norms.h"
#include "ops/src/gpu.h"

namespace halfwave::toeplitz {
namespace {

// The kernels take any strides, but samples that are not neighbours cost more than a copy.
at::Tensor with_contiguous_rows(const at::Tensor& tensor) {
  return tensor.size(-1) == 1 || tensor.stride(-1) == 1
             ? tensor
             : in_layout(tensor, /*channels_last=*/false);
}

// Makes the tensor that is missing.
at::Tensor make(const Job& job, const Plan& plan, Role made, PerResult<at::Tensor> tensors,
                const at::Tensor& bias = {}) {
  const Problem& problem = job.problem;
  const at::Tensor like = made == Role::kOutput ? tensors.input : tensors.output;
  tensors[made] = like.new_empty(made == Role::kTaps
                                     ? sizes_of(problem, made, {problem.groups, 1})
                                     : sizes_of(problem, made, {problem.batch, problem.groups}));
  const at::Tensor addends = bias.defined() ? bias.contiguous() : bias;
  const SumOperands operands{
      .values = {view_of(tensors.output), view_of(tensors.input), view_of(tensors.taps)},
      .bias = view_of(addends).data};
  Launch launch(direct_sum(problem, made, operands), made, plan.tiles[made], job.device);
  at::Tensor parts;
  if (launch.gradient_parts() > 0) {
    parts = like.new_empty({launch.arguments.slices.value, tensors.taps.numel()}, at::kFloat);
    launch.arguments.parts = parts.data_ptr<float>();
  }
  gpu::launch(launch.call(), &launch.arguments, like.device());
  if (parts.defined()) sum_slices(parts, tensors.taps);
  return made != Role::kTaps && problem.channels_last ? in_layout(tensors[made], true)
                                                      : tensors[made];
}

}  // namespace

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors,
                   Noises& /*noises*/) {
  const auto& [input, weight, bias] = tensors;
  return make(job, plan, Role::kOutput, {.input = with_contiguous_rows(input), .taps = weight},
              bias);
}

GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask, Noises& /*noises*/) {
  GradientList gradients = start_gradients(tensors, {false, false, mask[2]});
  if (!mask[0] && !mask[1]) return gradients;
  const at::Tensor output = with_contiguous_rows(tensors.grad_output);
  if (mask[0])
    gradients[0] =
        make(job, plan, Role::kInput, {.output = output, .taps = tensors.weight}, tensors.addend);
  if (mask[1])
    gradients[1] = make(job, plan, Role::kTaps, {output, with_contiguous_rows(tensors.input)});
  return gradients;
}

ErrorNorms error(const Job& job, const Plan& /*plan*/, const ErrorQuestion& question) {
  return direct_sum_error(job.problem, question);
}

}  // namespace halfwave::toeplitz
