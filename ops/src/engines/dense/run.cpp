// Hands tensors to the dense kernels.
#include "ops/src/engines/dense/engine.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "kernels/dense/launch.h"
#include "ops/src/engines/common/frozen.h"
#include "ops/src/engines/common/levels.h"
#include "ops/src/engines/common/results.h"
#include "ops/src/gpu.h"
#include "ops/src/rehearsal.h"

namespace halfwave::dense {
namespace {

bool is_aligned(const at::Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % 16 == 0;
}

// The tensor itself, if it is aligned and dense in either layout.
at::Tensor readable(const at::Tensor& tensor, bool either_layout) {
  const auto layout = either_layout ? tensor.suggest_memory_format() : at::MemoryFormat::Contiguous;
  return tensor.is_contiguous(layout) && is_aligned(tensor) ? tensor : tensor.clone(layout);
}

at::Tensor scratch(const at::Tensor& like, int64_t bytes) {
  return at::empty({bytes}, like.options().dtype(at::kByte));
}

int64_t checksum_bytes(const DenseTask& task) {
  return task.problem.groups * task.made() * int64_t{sizeof(Checksum)};
}

// `kept` is a frozen weight's memory, if it has any: the filters' space, and then their checksums.
void run(const DenseTask& task, DenseTensors tensors, const at::Tensor& like,
         const at::Tensor& kept = {}) {
  const DenseWorkspace sizes(task);
  const at::Tensor workspace = scratch(like, sizes.bytes);
  const at::Tensor filters =
      scratch(like, kept.defined() ? checksum_bytes(task) : sizes.filter_bytes);
  tensors.workspace = workspace.data_ptr();
  tensors.filter_space = (kept.defined() ? kept : filters).data_ptr();
  if (kept.defined()) {
    char* const end = static_cast<char*>(kept.data_ptr()) + kept.numel();
    tensors.checksums = {reinterpret_cast<Checksum*>(end - checksum_bytes(task)),
                         static_cast<Checksum*>(filters.data_ptr())};
  }
  run_dense(task, tensors, gpu::launcher(like.device()));
}

// The kernels have each tile's channels together.
Levels<float>* start_noise(const Job& job, const DenseTask& task, const at::Tensor& like,
                           Noises& noises) {
  if (!job.checked()) return nullptr;
  const Tiling& tiling = task.pass.tiling;
  Noise& noise = noises[task.pass.result()];
  noise = {
      empty_levels(job, {job.problem.batch, tiling.count(), job.problem.groups * task.made()}, like)
          .transpose(1, 2),
      noise_model(job, tiling, task.pass.result())};
  return records_of<Levels<float>>(noise.levels);
}

}  // namespace

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors,
                   Noises& noises) {
  if (job.engine == Engine::kSimulated) return simulate_forward(job, plan, tensors, noises);
  const DenseTask task{job.problem, plan.forward, job.precision, job.device, job.checked()};
  const at::Tensor input = readable(tensors.input, true);
  const at::Tensor weight = readable(tensors.weight, false);
  const at::Tensor bias = tensors.bias.defined() ? tensors.bias.contiguous() : at::Tensor();
  at::Tensor output = empty_output(job.problem, input);
  // The filters' spectra outlast a pass only if they are one chunk.
  const bool whole = task.pass.groups == job.problem.groups && task.pass.channels == task.made();
  const int64_t bytes =
      round_up<int64_t>(DenseWorkspace(task).filter_bytes, sizeof(Checksum)) + checksum_bytes(task);
  const DenseTensors views{.source = view_of(input),
                           .result = view_of(output),
                           .filters = view_of(weight),
                           .bias = view_of(bias),
                           .levels = start_noise(job, task, input, noises)};
  run(task, views, input, whole ? frozen_memory(job, tensors.weight, bytes) : at::Tensor());
  // A meta tensor cannot say whether the weight that it stands for will be frozen.
  if (whole && Rehearsal::card()) run(task, views, input, scratch(input, bytes));
  return output;
}

GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask, Noises& noises) {
  if (job.engine == Engine::kSimulated) return simulate_backward(job, plan, tensors, mask, noises);
  GradientList gradients = start_gradients(tensors, mask);
  if (!mask[0] && !mask[1]) return gradients;

  const DenseTask task{job.problem, plan.backward, job.precision, job.device, job.checked()};
  const at::Tensor grad_output = readable(tensors.grad_output, true);
  const at::Tensor weight = mask[0] ? readable(tensors.weight, false) : at::Tensor();
  const at::Tensor input = mask[1] ? readable(tensors.input, true) : at::Tensor();
  if (mask[0]) gradients[0] = empty_input_gradient(job, plan.backward.tiling, weight);
  if (mask[1]) noises.taps = empty_noise(job, plan.backward.tiling, Role::kTaps, input);
  run(task,
      {.source = view_of(grad_output),
       .result = view_of(gradients[0]),
       .input = view_of(input),
       .filters = view_of(weight),
       .filter_gradient = view_of(gradients[1]),
       .levels = mask[0] ? start_noise(job, task, weight, noises) : nullptr,
       .taps_levels = records_of<TapsLevels<float>>(noises.taps.levels)},
      grad_output);
  if (mask[0])
    gradients[0] = finished_input_gradient(job, plan.backward.tiling, gradients[0], weight);
  return gradients;
}

}  // namespace halfwave::dense
