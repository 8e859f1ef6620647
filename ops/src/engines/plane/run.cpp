// Hands tensors to the plane kernel.
#include <ATen/ops/empty.h>

#include <algorithm>

#include "kernels/plane/launch.h"
#include "kernels/plane/plan.h"
#include "ops/src/engines/common/levels.h"
#include "ops/src/engines/common/results.h"
#include "ops/src/engines/plane/engine.h"
#include "ops/src/error/norms.h"
#include "ops/src/gpu.h"

namespace halfwave::plane {
namespace {

// The tensor itself, if its rows or pixels are contiguous as the result's are.
at::Tensor readable(const Problem& problem, const at::Tensor& tensor) {
  const int64_t inner = problem.channels_last ? 1 : -1;
  const PerAxis strides = view_of(tensor).strides;
  const int64_t row = std::max(strides[1] * problem.axes()[problem.rank - 2].dilation,
                               strides[2] * tensor.size(-1));
  const bool dense = tensor.size(inner) == 1 || tensor.stride(inner) == 1;
  return dense && row <= kLongestRow ? tensor : tensor.contiguous(layout_of(problem));
}

// The kernel has each channel's tiles together.
Levels<float>* start_noise(const Job& job, const Plan& plan, Role made, const at::Tensor& like,
                           Noises& noises) {
  if (!job.checked()) return nullptr;
  const Tiling& tiling = plan.tilings.making(made);
  noises[made] = {empty_levels(job, {job.problem.groups, job.problem.batch, tiling.count()}, like)
                      .transpose(0, 1),
                  noise_model(job, tiling, made)};
  return records_of<Levels<float>>(noises[made].levels);
}

void make_gradients(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                    const GradientList& gradients, Noises& noises) {
  const auto& [grad_input, grad_weight, grad_bias] = gradients;
  Operands operands{.backward = true,
                    .source = view_of(tensors.grad_output),
                    .result = view_of(grad_input),
                    .input = view_of(tensors.input),
                    .taps = view_of(tensors.weight),
                    .grad_taps = view_of(grad_weight),
                    .grad_bias = view_of(grad_bias)};
  const int64_t sums =
      (grad_weight.defined() ? grad_weight.numel() : 0) + operands.grad_bias.channels;
  const auto [slices, terms] = sums > 0 ? parts_of(job, plan, operands) : Parts{1, 0};
  if (grad_input.defined())
    operands.levels = start_noise(job, plan, Role::kInput, tensors.weight, noises);
  if (grad_weight.defined() && job.checked()) {
    noises.taps = {empty_levels(job, {job.problem.groups, 1, terms}, grad_weight),
                   noise_model(job, plan.tilings.making(Role::kTaps), Role::kTaps)};
    operands.taps_levels = records_of<TapsLevels<float>>(noises.taps.levels);
  }
  at::Tensor parts;
  if (slices > 1) {
    parts = at::empty({slices, sums}, tensors.weight.options().dtype(at::kFloat));
    operands.parts = parts.data_ptr<float>();
  }
  launch(job, plan, operands, gpu::launcher(tensors.weight.device()));
  if (parts.defined()) sum_slices(parts, grad_weight, grad_bias);
}

}  // namespace

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors,
                   Noises& noises) {
  const at::Tensor input = readable(job.problem, tensors.input);
  const at::Tensor weight = tensors.weight.contiguous();
  const at::Tensor bias = tensors.bias.defined() ? tensors.bias.contiguous() : at::Tensor();
  at::Tensor output = empty_output(job.problem, input);
  launch(job, plan,
         {.source = view_of(input),
          .result = view_of(output),
          .taps = view_of(weight),
          .bias = view_of(bias),
          .levels = start_noise(job, plan, Role::kOutput, input, noises)},
         gpu::launcher(input.device()));
  return output;
}

GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& given,
                      GradientMask mask, Noises& noises) {
  const BackwardTensors tensors{readable(job.problem, given.grad_output),
                                mask[1] ? readable(job.problem, given.input) : at::Tensor(),
                                given.weight.contiguous()};
  const Tiling& tiling = plan.tilings.making(Role::kInput);
  GradientList gradients = start_gradients(tensors, {false, mask[1], false});
  if (mask[0]) gradients[0] = empty_input_gradient(job, tiling, tensors.weight);
  if (mask[2]) gradients[2] = tensors.weight.new_empty(job.problem.groups);
  if (mask[0] && mask[1] && !plan.tilings.joint_gradients) {
    make_gradients(job, plan, tensors, {gradients[0], {}, {}}, noises);
    make_gradients(job, plan, tensors, {at::Tensor(), gradients[1], gradients[2]}, noises);
  } else {
    make_gradients(job, plan, tensors, gradients, noises);
  }
  if (mask[0]) gradients[0] = finished_input_gradient(job, tiling, gradients[0], tensors.weight);
  return gradients;
}

ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question) {
  return fft_error(job, plan.tilings, question);
}

}  // namespace halfwave::plane
