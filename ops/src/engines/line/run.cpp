#include "ops/src/engines/line/engine.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/core/DeviceGuard.h>

#include <utility>

#include "kernels/line/launch.h"
#include "ops/src/engines/common/levels.h"
#include "ops/src/engines/common/placement.h"
#include "ops/src/engines/common/results.h"
#include "ops/src/gpu.h"

namespace halfwave::line {
namespace {

LineTensor tensor_of(const GatedLines& lines) {
  if (!lines.values.defined()) return {};
  return {view_of(lines.values), view_of(lines.gate), view_of(lines.second_output),
          view_of(lines.second_gate)};
}

LineGoal goal_of(const Call& call) {
  return {call.backward, call.result.values.defined(), call.grad_taps.defined()};
}

// Room for [channels, count] records, each with those of its rows after it.
at::Tensor empty_records(const Job& job, const Plan& plan, int64_t channels, int64_t count,
                         const at::Tensor& like) {
  return empty_levels(job, {channels, count, plan.staged() ? 1 + plan.radices.rows() : 1}, like);
}

template <class Record>
LineLevels<Record> levels_of(const at::Tensor& records) {
  if (!records.defined()) return {};
  return {records_of<Record>(records), records.stride(0) / 3,
          static_cast<int>(records.size(2) - 1)};
}

// For a call whose items fit the workspace. Returns the levels of the taps' gradient, if any.
at::Tensor launch(const Job& job, const Plan& plan, const Call& call) {
  const at::Tensor& source = call.source.values;
  Problem problem = job.problem;
  problem.batch = source.size(0);
  problem.groups = source.size(1);
  const LineSchedule schedule(problem, plan, goal_of(call), job.device, plan.chunks.workspace);
  const bool sliced = schedule.slices() > 1;
  const at::Tensor parts =
      sliced ? at::empty({schedule.slices(), problem.groups, call.grad_taps.size(2)},
                         source.options().dtype(at::kFloat))
             : call.grad_taps;
  const at::Tensor workspace =
      plan.staged() ? at::empty(schedule.workspace_bytes(), source.options().dtype(at::kByte))
                    : at::Tensor();
  const at::Tensor taps_levels =
      call.grad_taps.defined() ? empty_records(job, plan, problem.groups, schedule.terms(), source)
                               : at::Tensor();
  schedule.run({.source = tensor_of(call.source),
                .result = tensor_of(call.result),
                .input = tensor_of(call.input),
                .taps = tensor_of({call.taps}),
                .grad_taps = tensor_of({parts}),
                .output = tensor_of(call.output),
                .bias = call.bias.defined() ? call.bias.const_data_ptr() : nullptr,
                .workspace = workspace.defined() ? workspace.data_ptr() : nullptr,
                .reversed_taps = call.reversed_taps,
                .levels = levels_of<Levels<float>>(call.levels),
                .taps_levels = levels_of<TapsLevels<float>>(taps_levels)},
               gpu::launcher(source.device()));
  if (sliced) sum_slices(parts, call.grad_taps);
  return taps_levels;
}

// One channel of a call whose items do not, with the taps' gradient summed in fp32.
at::Tensor launch_in_chunks(const Job& job, const Plan& plan, Call call, int64_t channel) {
  call.change_lines([&](const at::Tensor& lines) { return lines.narrow(1, channel, 1); });
  call.taps = call.taps.narrow(1, channel, 1);
  if (call.bias.defined()) call.bias = call.bias.narrow(0, channel, 1);
  const at::Tensor grad_taps = call.grad_taps;
  at::Tensor total;
  if (grad_taps.defined()) {
    total = at::zeros(call.taps.sizes(), grad_taps.options().dtype(at::kFloat));
    call.grad_taps = at::empty(total.sizes(), total.options());
  }
  const int64_t tiles = plan.tiles(job.problem.axes()[0], call.backward);
  std::vector<at::Tensor> taps_levels;
  for_each_chunk(job.problem.batch, plan.chunks.items, [&](Range items) {
    Call chunk = call;
    chunk.change_lines(
        [&](const at::Tensor& lines) { return lines.narrow(0, items.first, items.count); });
    if (call.levels.defined())
      chunk.levels =
          call.levels.narrow(0, channel, 1).narrow(1, items.first * tiles, items.count * tiles);
    taps_levels.push_back(launch(job, plan, chunk));
    if (total.defined()) total.add_(call.grad_taps);
  });
  if (total.defined()) grad_taps.narrow(1, channel, 1).copy_(total);
  return taps_levels[0].defined() ? at::cat(taps_levels, 1) : at::Tensor();
}

}  // namespace

Noises run(const Job& job, const Plan& plan, const Call& given) {
  const c10::DeviceGuard guard(given.taps.device());
  Call call = given;
  const auto within_reach = [](const at::Tensor& lines) {
    return lines.stride(2) <= kLongestSampleStride ? lines : lines.contiguous();
  };
  call.change_lines(within_reach);
  call.taps = within_reach(call.taps);
  if (call.bias.defined()) call.bias = call.bias.contiguous();
  const LineGoal goal = goal_of(call);
  if (call.output.values.defined() && !remakes_output(plan, goal)) {
    run(job, plan,
        {.source = call.input,
         .result = std::exchange(call.output, {}),
         .taps = call.taps,
         .reversed_taps = call.reversed_taps});
  }
  if (!goal.result && !goal.grad_taps) return {};
  if (!goal.grad_taps) call.input = {};
  const at::Tensor& source = call.source.values;
  const int64_t tiles = plan.tiles(job.problem.axes()[0], call.backward);
  if (goal.result)
    call.levels = empty_records(job, plan, source.size(1), source.size(0) * tiles, source);
  std::vector<at::Tensor> taps_levels;
  if (plan.chunks.items >= job.problem.batch) {
    taps_levels.push_back(launch(job, plan, call));
  } else {
    for (int64_t channel = 0; channel < source.size(1); ++channel)
      taps_levels.push_back(launch_in_chunks(job, plan, call, channel));
  }

  Noises noises;
  if (const Role made = call.backward ? Role::kInput : Role::kOutput; call.levels.defined()) {
    noises[made] = {call.levels.select(2, 0).unflatten(1, {-1, tiles}).transpose(0, 1),
                    noise_model(job, plan, made)};
  }
  if (taps_levels[0].defined()) {
    const at::Tensor all = taps_levels.size() > 1 ? at::cat(taps_levels) : taps_levels[0];
    noises.taps = {all.select(2, 0).unsqueeze(1), noise_model(job, plan, Role::kTaps)};
  }
  return noises;
}

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors,
                   Noises& noises) {
  if (job.engine == Engine::kSimulated) return simulate_forward(job, plan, tensors, noises);
  at::Tensor output =
      at::empty(sizes_of(job.problem, Role::kOutput, tensors.input.sizes().slice(0, 2)),
                tensors.input.options());
  noises = run(job, plan,
               {.source = {tensors.input},
                .result = {output},
                .taps = tensors.weight.transpose(0, 1),
                .bias = tensors.bias});
  return output;
}

GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask, Noises& noises) {
  if (job.engine == Engine::kSimulated) return simulate_backward(job, plan, tensors, mask, noises);
  GradientList gradients = start_gradients(tensors, mask);
  const Axis& axis = job.problem.axes()[0];
  const at::Tensor& input = tensors.input;
  const bool folds = folds_line(axis);
  if (mask[0]) {
    gradients[0] = at::empty({input.size(0), input.size(1), plain_line(axis).size},
                             folds ? input.options().dtype(at::kFloat) : input.options());
  }
  if (!mask[0] && !mask[1]) return gradients;
  noises = run(job, plan,
               {.backward = true,
                .source = {tensors.grad_output},
                .result = {gradients[0]},
                .input = {input},
                .taps = tensors.weight.transpose(0, 1),
                .grad_taps = mask[1] ? gradients[1].transpose(0, 1) : at::Tensor()});
  if (mask[0] && folds) gradients[0] = fold(gradients[0], 2, axis).to(input.scalar_type());
  return gradients;
}

}  // namespace halfwave::line
