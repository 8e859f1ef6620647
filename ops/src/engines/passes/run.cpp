// Hands tensors to the passes.
#include <ATen/ops/where.h>

#include "ops/src/engines/common/levels.h"
#include "ops/src/engines/common/results.h"
#include "ops/src/engines/common/tiles.h"
#include "ops/src/engines/passes/engine.h"
#include "ops/src/error/norms.h"
#include "ops/src/gpu.h"

namespace halfwave::passes {
namespace {

// Offsets within a plane have 32 bits.
bool is_addressable(const at::Tensor& tensor) {
  int64_t span = 0;
  for (int64_t dim = 2; dim < tensor.dim(); ++dim)
    span += (tensor.size(dim) - 1) * tensor.stride(dim);
  return span < std::numeric_limits<int>::max();
}

// The kernels take any strides, but a block has one channel, and is quick only along rows.
at::Tensor readable(const at::Tensor& tensor) {
  return tensor.stride(-1) <= 1 && is_addressable(tensor) ? tensor : in_layout(tensor, false);
}

Job contiguous(Job job) {
  job.problem.channels_last = false;
  return job;
}

void run(const Job& job, const Plan& plan, Role made, const PerResult<at::Tensor>& tensors,
         Tensors rest) {
  const at::Tensor workspace = tensors.taps.new_empty(plan.chunks[made].workspace, at::kByte);
  for (const Role role : kResults) rest.values[role] = view_of(tensors[role]);
  rest.workspace = static_cast<std::byte*>(workspace.data_ptr());
  convolve(job, plan, made, rest, gpu::launcher(workspace.device()));
}

void make(const Job& job, const Plan& plan, Role made, const PerResult<at::Tensor>& tensors,
          Noises& noises, const at::Tensor& bias = {}) {
  const Tiling& tiling = plan.tilings.making(made);
  Noise& noise = noises[made] = empty_noise(job, tiling, made, tensors.taps);
  noise.model.margins = margins_of(job, made, real(point_count(tiling.fft_sizes)), true);
  run(job, plan, made, tensors,
      {.values = {}, .bias = view_of(bias), .levels = records_of<void>(noise.levels)});
}

}  // namespace

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors,
                   Noises& noises) {
  const at::Tensor output = empty_output(contiguous(job).problem, tensors.input);
  make(job, plan, Role::kOutput, {output, readable(tensors.input), readable(tensors.weight)},
       noises, tensors.bias);
  return job.problem.channels_last ? in_layout(output, true) : output;
}

GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask, Noises& noises) {
  GradientList gradients = start_gradients(tensors, mask);
  if (!mask[0] && !mask[1]) return gradients;
  const at::Tensor grad_output = readable(tensors.grad_output);
  if (mask[1])
    make(job, plan, Role::kTaps, {grad_output, readable(tensors.input), gradients[1]}, noises);
  if (mask[0]) {
    const Tiling& tiling = plan.tilings.making(Role::kInput);
    const at::Tensor written = empty_input_gradient(contiguous(job), tiling, grad_output);
    make(job, plan, Role::kInput, {grad_output, written, readable(tensors.weight)}, noises);
    gradients[0] = in_layout(finished_input_gradient(job, tiling, written, grad_output),
                             job.problem.channels_last);
  }
  return gradients;
}

void stand_in(const Job& job, const Plan& plan, Role made, const PerResult<at::Tensor>& tensors,
              const at::Tensor& bias, const at::Tensor& wanted) {
  const Problem& problem = job.problem;
  const Tiling& tiling = plan.tilings.making(made);
  const at::Tensor& result = tensors[made];
  PerResult<at::Tensor> own = tensors;
  for (const Role role : kResults) {
    if (role != made && !is_addressable(own[role])) own[role] = own[role].contiguous();
  }
  const Tensors rest{.values = {}, .bias = view_of(bias), .wanted = wanted.const_data_ptr<bool>()};
  // With a stride, interleaved tiles may leave inputs out.
  const bool covers = std::ranges::none_of(
      tiling.axes, [](const AxisTiles& axis) { return axis.input.phases < axis.input.pitch; });
  const bool forward = made == Role::kOutput;
  if (is_addressable(result) && (forward || (covers && !folds_gradient(problem, tiling))))
    return run(job, plan, made, own, rest);

  own[made] = forward ? empty_output(contiguous(job).problem, result)
                      : empty_input_gradient(contiguous(job), tiling, result);
  run(job, plan, made, own, {.values = {}, .wanted = rest.wanted});
  const at::Tensor wide = forward ? own[made] : Tiles(job, tiling).folded(own[made]);
  if (bias.defined()) wide.movedim(1, -1).add_(bias);
  const auto grouped = [&](const at::Tensor& planes) {
    return planes.unflatten(1, {problem.groups, -1});
  };
  at::DimVector sizes{problem.batch, problem.groups};
  sizes.append(1 + problem.rank, 1);
  grouped(result).copy_(
      at::where(wanted.slice(0, 1 + problem.groups).view(sizes), grouped(wide), grouped(result)));
}

ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question) {
  return fft_error(job, plan.tilings, question);
}

}  // namespace halfwave::passes
