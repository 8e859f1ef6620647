// Hands tensors to the Toeplitz kernels.
#include <ATen/ops/empty.h>

#include "ops/src/engines/common/results.h"
#include "ops/src/engines/toeplitz/engine.h"
#include "ops/src/error/norms.h"
#include "ops/src/gpu.h"

namespace halfwave::toeplitz {
namespace {

// With neighbouring samples, or aligned pairs of channels. Others cost the kernels more than a
// copy.
bool is_readable(const at::Tensor& tensor, bool channels_last) {
  const TensorView view = view_of(tensor);
  const bool has_pairs = view.channel_stride == 1 && view.alignment(/*of_pixels=*/true) >= 4;
  return view.strides[1] <= kLongestRow &&
         (channels_last ? has_pairs : tensor.size(-1) == 1 || view.strides[2] == 1);
}

at::Tensor readable(const at::Tensor& tensor, const ToeplitzTiles& tiles) {
  if (is_readable(tensor, tiles.channels_last())) return tensor;
  const at::Tensor moved = in_layout(tensor, tiles.channels_last());
  return is_readable(moved, tiles.channels_last()) ? moved : moved.clone();
}

// Makes the tensor that is missing.
at::Tensor make(const Job& job, const Plan& plan, Role made, PerResult<at::Tensor> tensors,
                const at::Tensor& bias, const at::Tensor& grad_bias = {}) {
  const Problem& problem = job.problem;
  const ToeplitzTiles& tiles = plan.tiles[made];
  const bool of_taps = made == Role::kTaps;
  const at::Tensor like = made == Role::kOutput ? tensors.input : tensors.output;
  const bool channels_last = !of_taps && tiles.channels_last();
  tensors[made] =
      at::empty(of_taps ? sizes_of(problem, made, {problem.groups, 1})
                        : sizes_of(problem, made, {problem.batch, problem.groups}),
                like.options(), channels_last ? layout_of(problem) : at::MemoryFormat::Contiguous);
  const at::Tensor addends = bias.defined() ? bias.contiguous() : bias;
  const SumOperands operands{
      .values = {view_of(tensors.output), view_of(tensors.input), view_of(tensors.taps)},
      .bias = view_of(addends).data};
  Launch launch(direct_sum(problem, made, operands), made, tiles, job.device,
                view_of(grad_bias).data);
  at::Tensor parts;
  if (const int64_t count = launch.gradient_parts(); count > 0) {
    const int slices = launch.arguments.slices.value;
    parts = like.new_empty({slices, count / slices}, at::kFloat);
    launch.arguments.parts = parts.data_ptr<float>();
  }
  if (launch.shape.bulk_loads) {
    for (TensorMap* map : {&launch.arguments.window_map, &launch.arguments.tile_map})
      gpu::encode(*map, like.device());
  }
  gpu::launch(launch.call(), &launch.arguments, like.device());
  if (parts.defined()) sum_slices(parts, tensors.taps, grad_bias);
  const bool transposes = !of_taps && problem.channels_last && !channels_last;
  return transposes ? in_layout(tensors[made], /*channels_last=*/true) : tensors[made];
}

}  // namespace

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors,
                   Noises& /*noises*/) {
  const auto& [input, weight, bias] = tensors;
  return make(job, plan, Role::kOutput,
              {.input = readable(input, plan.tiles.output), .taps = weight.contiguous()}, bias);
}

GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask, Noises& /*noises*/) {
  const bool makes_bias = mask[2] && mask[1] && job.problem.dtype != kFp32;
  GradientList gradients = start_gradients(tensors, {false, false, mask[2] && !makes_bias});
  at::Tensor output = tensors.grad_output;
  if (mask[0]) {
    output = readable(output, plan.tiles.input);
    gradients[0] = make(job, plan, Role::kInput,
                        {.output = output, .taps = tensors.weight.contiguous()}, tensors.addend);
  }
  if (mask[1]) {
    const ToeplitzTiles& tiles = plan.tiles.taps;
    if (tiles.channels_last() != plan.tiles.input.channels_last()) output = tensors.grad_output;
    if (makes_bias) gradients[2] = output.new_empty(job.problem.groups);
    gradients[1] =
        make(job, plan, Role::kTaps, {readable(output, tiles), readable(tensors.input, tiles)},
             /*bias=*/{}, makes_bias ? gradients[2] : at::Tensor());
  }
  return gradients;
}

ErrorNorms error(const Job& job, const Plan& /*plan*/, const ErrorQuestion& question) {
  return direct_sum_error(job.problem, question);
}

}  // namespace halfwave::toeplitz
