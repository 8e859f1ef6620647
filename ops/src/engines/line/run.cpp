#include "ops/src/engines/line/engine.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/core/DeviceGuard.h>

#include <utility>

#include "kernels/line/launch.h"
#include "ops/src/engines/common/placement.h"
#include "ops/src/formats.h"
#include "ops/src/gpu.h"

namespace halfwave {
namespace {

LineStrides strides_of(const at::Tensor& lines) {
  if (!lines.defined()) return {};
  // An axis of size 1 may have any stride.
  const auto stride = [&](int dim) { return lines.size(dim) == 1 ? 0 : lines.stride(dim); };
  return {const_cast<void*>(lines.const_data_ptr()), stride(0), stride(1),
          lines.size(2) == 1 ? 1 : static_cast<int>(lines.stride(2))};
}

LineTensor describe(const GatedLines& lines) {
  if (!lines.values.defined()) return {};
  return {strides_of(lines.values), format_of(lines.values), strides_of(lines.gate),
          strides_of(lines.second_output), strides_of(lines.second_gate)};
}

LineGoal goal_of(const LineCall& call) {
  return {call.backward, call.result.values.defined(), call.grad_taps.defined()};
}

// For a call whose items fit the workspace.
void launch(const Job& job, const LineCall& call) {
  const at::Tensor& source = call.source.values;
  Problem problem = job.problem;
  problem.batch = source.size(0);
  problem.groups = source.size(1);
  const LineSchedule schedule(problem, *job.plan.line, goal_of(call), job.device,
                              job.plan.workspace);
  const bool sliced = schedule.slices() > 1;
  const at::Tensor parts =
      sliced ? at::empty({schedule.slices(), problem.groups, call.grad_taps.size(2)},
                         source.options().dtype(at::kFloat))
             : call.grad_taps;
  const at::Tensor workspace =
      job.plan.line->staged()
          ? at::empty(schedule.workspace_bytes(), source.options().dtype(at::kByte))
          : at::Tensor();
  schedule.run({.source = describe(call.source),
                .result = describe(call.result),
                .input = describe(call.input),
                .taps = describe({call.taps}),
                .grad_taps = describe({parts}),
                .output = describe(call.output),
                .bias = call.bias.defined() ? call.bias.const_data_ptr() : nullptr,
                .workspace = workspace.defined() ? workspace.data_ptr() : nullptr,
                .reversed_taps = call.reversed_taps},
               [&](const LineLaunch& launch) {
                 gpu::launch(launch.call, &launch.arguments, source.device());
               });
  if (!sliced) return;
  const auto count = static_cast<int>(call.grad_taps.numel());
  gpu::sum_slices({.parts = parts.const_data_ptr<float>(),
                   .grad_taps = call.grad_taps.data_ptr(),
                   .slices = schedule.slices(),
                   .taps = count,
                   .count = count,
                   .data = line_scalar(format_of(call.grad_taps))},
                  source.device());
}

// One channel of a call whose items do not, with the taps' gradient summed in fp32.
void launch_in_chunks(const Job& job, LineCall call, int64_t channel) {
  call.change_lines([&](const at::Tensor& lines) { return lines.narrow(1, channel, 1); });
  call.taps = call.taps.narrow(1, channel, 1);
  if (call.bias.defined()) call.bias = call.bias.narrow(0, channel, 1);
  const at::Tensor grad_taps = call.grad_taps;
  at::Tensor total;
  if (grad_taps.defined()) {
    total = at::zeros(call.taps.sizes(), grad_taps.options().dtype(at::kFloat));
    call.grad_taps = at::empty(total.sizes(), total.options());
  }
  for (int64_t item = 0; item < job.problem.batch; item += job.plan.batch_chunk) {
    LineCall chunk = call;
    chunk.change_lines(
        [&](const at::Tensor& lines) { return lines.slice(0, item, item + job.plan.batch_chunk); });
    launch(job, chunk);
    if (total.defined()) total.add_(call.grad_taps);
  }
  if (total.defined()) grad_taps.narrow(1, channel, 1).copy_(total);
}

}  // namespace

void run_lines(const Job& job, const LineCall& given) {
  const c10::DeviceGuard guard(given.taps.device());
  LineCall call = given;
  const auto within_reach = [](const at::Tensor& lines) {
    return lines.stride(2) <= kLongestSampleStride ? lines : lines.contiguous();
  };
  call.change_lines(within_reach);
  call.taps = within_reach(call.taps);
  if (call.bias.defined()) call.bias = call.bias.contiguous();
  const LineGoal goal = goal_of(call);
  if (call.output.values.defined() && !remakes_output(*job.plan.line, goal)) {
    run_lines(job, {.source = call.input,
                    .result = std::exchange(call.output, {}),
                    .taps = call.taps,
                    .reversed_taps = call.reversed_taps});
  }
  if (!goal.result && !goal.grad_taps) return;
  if (!goal.grad_taps) call.input = {};
  if (job.plan.batch_chunk >= job.problem.batch) return launch(job, call);
  for (int64_t channel = 0; channel < job.problem.groups; ++channel)
    launch_in_chunks(job, call, channel);
}

at::Tensor lines_forward(const Job& job, const ForwardTensors& tensors) {
  at::Tensor output =
      at::empty(sizes_of(job.problem, Role::kOutput, tensors.input.sizes().slice(0, 2)),
                tensors.input.options());
  run_lines(job, {.source = {tensors.input},
                  .result = {output},
                  .taps = tensors.weight.transpose(0, 1),
                  .bias = tensors.bias});
  return output;
}

GradientList lines_backward(const Job& job, const BackwardTensors& tensors, GradientMask mask) {
  GradientList gradients;
  const Axis& axis = job.problem.axes()[0];
  const at::Tensor& input = tensors.input;
  const bool folds = folds_line(axis);
  if (mask[0]) {
    gradients[0] = at::empty({input.size(0), input.size(1), plain_line(axis).size},
                             folds ? input.options().dtype(at::kFloat) : input.options());
  }
  if (mask[1]) gradients[1] = at::empty(tensors.weight.sizes(), tensors.weight.options());
  if (mask[2]) gradients[2] = tensors.grad_output.sum(at::IntArrayRef{0, 2});
  if (!mask[0] && !mask[1]) return gradients;
  run_lines(job, {.backward = true,
                  .source = {tensors.grad_output},
                  .result = {gradients[0]},
                  .input = {input},
                  .taps = tensors.weight.transpose(0, 1),
                  .grad_taps = mask[1] ? gradients[1].transpose(0, 1) : at::Tensor()});
  if (mask[0] && folds) gradients[0] = fold(gradients[0], 2, axis).to(input.scalar_type());
  return gradients;
}

}  // namespace halfwave
