#include "ops/src/engines/lines.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>

#include "kernels/plan/line_schedule.h"
#include "ops/src/formats.h"
#include "ops/src/gpu.h"

namespace halfwave {
namespace {

// Replaces each of the call's defined tensors of items.
template <class Change>
void change_lines(LineCall& call, Change change) {
  for (GatedLines* lines : {&call.source, &call.result, &call.input}) {
    for (at::Tensor* tensor : {&lines->values, &lines->gate, &lines->twin, &lines->twin_gate}) {
      if (tensor->defined()) *tensor = change(*tensor);
    }
  }
}

LineStrides strides_of(const at::Tensor& lines) {
  if (!lines.defined()) return {};
  // An axis of size 1 may have any stride.
  const auto stride = [&](int dim) { return lines.size(dim) == 1 ? 0 : lines.stride(dim); };
  return {const_cast<void*>(lines.const_data_ptr()), stride(0), stride(1)};
}

LineTensor describe(const GatedLines& lines) {
  if (!lines.values.defined()) return {};
  return {strides_of(lines.values), format_of(lines.values), strides_of(lines.gate),
          strides_of(lines.twin), strides_of(lines.twin_gate)};
}

// For a call whose items fit the workspace.
void launch(const Job& job, const LineCall& call) {
  const at::Tensor& source = call.source.values;
  Problem problem = job.problem;
  problem.batch = source.size(0);
  problem.groups = source.size(1);
  const LineSchedule schedule(
      problem, *job.plan.line,
      {call.backward, call.result.values.defined(), call.grad_taps.defined()}, job.device,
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
                .bias = call.bias.defined() ? call.bias.const_data_ptr() : nullptr,
                .workspace = workspace.defined() ? workspace.data_ptr() : nullptr,
                .reversed_taps = call.reversed_taps},
               [&](const LineLaunch& launch) { gpu::launch_line(launch, source.device()); });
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
  change_lines(call, [&](const at::Tensor& lines) { return lines.narrow(1, channel, 1); });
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
    change_lines(chunk, [&](const at::Tensor& lines) {
      return lines.slice(0, item, item + job.plan.batch_chunk);
    });
    launch(job, chunk);
    if (total.defined()) total.add_(call.grad_taps);
  }
  if (total.defined()) grad_taps.narrow(1, channel, 1).copy_(total);
}

}  // namespace

void copy_lines(const at::Tensor& result, const at::Tensor& source) {
  constexpr int64_t kFewestAcross = 16;  // Narrower squares would be mostly empty.
  const bool gathers = source.stride(2) != 1;
  const at::Tensor from = gathers ? source.transpose(1, 2) : source;
  const at::Tensor to = gathers ? result : result.transpose(1, 2);
  const at::IntArrayRef sizes = from.sizes();
  if (from.stride(2) != 1 || to.stride(2) != 1 || std::min(sizes[1], sizes[2]) < kFewestAcross) {
    result.copy_(source);
    return;
  }
  const c10::DeviceGuard guard(source.device());
  const auto size = [&](int dim) { return static_cast<int>(sizes[dim]); };
  gpu::launch_line(plan_transpose(describe({from}), strides_of(to), {size(0), size(1), size(2)}),
                   source.device());
}

at::Tensor with_contiguous_samples(const at::Tensor& lines) {
  if (lines.size(2) == 1 || lines.stride(2) == 1) return lines;
  at::Tensor copy = at::empty(lines.sizes(), lines.options());
  copy_lines(copy, lines);
  return copy;
}

void run_lines(const Job& job, const LineCall& given) {
  const c10::DeviceGuard guard(given.taps.device());
  LineCall call = given;
  change_lines(call, with_contiguous_samples);
  call.taps = with_contiguous_samples(call.taps);
  if (call.bias.defined()) call.bias = call.bias.contiguous();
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
  if (mask[0]) gradients[0] = at::empty(tensors.input.sizes(), tensors.input.options());
  if (mask[1]) gradients[1] = at::empty(tensors.weight.sizes(), tensors.weight.options());
  if (mask[2]) gradients[2] = tensors.grad_output.sum(at::IntArrayRef{0, 2});
  if (!mask[0] && !mask[1]) return gradients;
  run_lines(job, {.backward = true,
                  .source = {tensors.grad_output},
                  .result = {gradients[0]},
                  .input = {mask[1] ? tensors.input : at::Tensor()},
                  .taps = tensors.weight.transpose(0, 1),
                  .grad_taps = mask[1] ? gradients[1].transpose(0, 1) : at::Tensor()});
  return gradients;
}

}  // namespace halfwave
