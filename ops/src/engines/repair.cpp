#include "ops/src/engines/repair.h"

#include <ATen/ops/empty.h>

#include <limits>

#include "kernels/cpu/repair.h"
#include "kernels/repair/launch.h"
#include "kernels/toeplitz/plan.h"
#include "ops/src/engines/common/results.h"
#include "ops/src/engines/cpu/engine.h"
#include "ops/src/gpu.h"

namespace halfwave {
namespace {

// A check, with the memory that it writes.
class CheckedResult {
 public:
  CheckedResult(const Job& job, Role made, const Noise& noise, const SumTask& task)
      : check(check_of(task, made, noise.model, job.request.may_mask)),
        layout_(task.sum, made, job.device.gpu) {
    TORCH_CHECK(task.sum.items * layout_.channels * task.sum.blocks.count.value <=
                    std::numeric_limits<int>::max(),
                "a result that is checked may have up to 2^31 blocks of 64 samples: name a "
                "precision, or use smaller tensors");
    memory_ = noise.levels.new_empty(layout_.total, at::kByte);
    layout_.give(check, static_cast<std::byte*>(memory_.data_ptr()));
    take_levels(noise.levels);
  }

  [[nodiscard]] at::Tensor flags() const {
    const SumTensor& own = check.sum.flags;
    const at::Tensor flags = memory_.as_strided(
        {check.sum.items, layout_.channels, layout_.blocks},
        {own.item_stride, own.channel_stride, own.strides[2]}, layout_.flags_start);
    return layout_.made == Role::kTaps ? flags.transpose(0, 1) : flags;
  }

  Check check;

 private:
  void take_levels(const at::Tensor& levels) {
    const int channel_dim = layout_.made == Role::kTaps ? 0 : 1;
    // A bank has one level for the real and the imaginary parts of its results.
    const int64_t channels = levels.size(channel_dim) / check.sum.groups.value;
    const int64_t by_channel = levels.stride(channel_dim);
    const int64_t by_row = levels.stride(2) * check.across.tiles;
    check.levels = {levels.data_ptr(),
                    levels.stride(1 - channel_dim),
                    channels * by_channel,
                    channels > 1 ? by_channel : 0,
                    {by_row * check.down.tiles, by_row, levels.stride(2)}};
    check.terms = static_cast<int>(levels.size(2));
  }

  CheckMemory layout_;
  at::Tensor memory_;
};

// The Toeplitz kernels are far quicker where they serve.
void sum_flagged(const Job& job, Role made, const SumTask& task, at::Device device) {
  std::optional<toeplitz::Launch> own = toeplitz::repair_launch(job, made, task);
  if (!own) return on_gpu::sum_flagged(task, job.device, gpu::launcher(device));
  at::Tensor parts;
  if (own->gradient_parts() > 0) {
    parts = at::empty(own->gradient_parts(), at::device(device).dtype(at::kFloat));
    own->arguments.parts = parts.data_ptr<float>();
  }
  gpu::launch(own->call(), &own->arguments, device);
}

}  // namespace

at::Tensor repair(const Job& job, Role made, const Noise& noise, const SumTask& task,
                  const std::function<at::Tensor(const Check&, at::Tensor)>& before_sums) {
  const CheckedResult result(job, made, noise, task);
  const at::Device device = noise.levels.device();
  (made == Role::kTaps ? on_gpu::check_filters : on_gpu::check_blocks)(result.check, task.format,
                                                                       gpu::launcher(device));
  at::Tensor flags = before_sums ? before_sums(result.check, result.flags()) : result.flags();
  sum_flagged(job, made, {result.check.sum, task.format, task.may_use_tensor_cores}, device);
  return flags;
}

at::Tensor repair(const Job& job, Role made, const Noise& noise, PerResult<at::Tensor> tensors,
                  const at::Tensor& bias, const at::Tensor& later_gate) {
  const at::Device device = noise.levels.device();
  if (!device.is_cpu() && (!gpu::serves(device) || job.request.kernels_failed)) {
    // With no kernels for the device, its results are mended on the CPU.
    const at::Tensor own = tensors[made];
    for (const Role role : kResults) tensors[role] = tensors[role].cpu();
    const auto on_cpu = [](const at::Tensor& each) { return each.defined() ? each.cpu() : each; };
    const at::Tensor flags = repair(job, made, {noise.levels.cpu(), noise.model}, tensors,
                                    on_cpu(bias), on_cpu(later_gate));
    own.copy_(tensors[made]);
    return flags.to(device);
  }
  if (made != Role::kTaps) tensors.taps = in_layout(tensors.taps, /*channels_last=*/false);
  const at::Tensor addends = bias.defined() ? bias.contiguous() : bias;
  SumOperands operands{
      .values = {view_of(tensors.output), view_of(tensors.input), view_of(tensors.taps)},
      .bias = view_of(addends).data};
  operands.gates[made] = view_of(later_gate);
  SumTask task = direct_sum(job.problem, made, operands);
  task.format.result_gate = false;
  task.sum.multiplies_padding &= job.request.multiplies_padding;
  if (!device.is_cpu()) {
    return repair(job, made, noise, task, [&](const Check& check, const at::Tensor& flags) {
      return redo_long_sums(job, made, tensors, addends, check, flags);
    });
  }

  const CheckedResult result(job, made, noise, task);
  const cpu::Workers workers{cpu::instruction_set(cpu::describe_host().vector_lanes),
                             cpu::torch_threads()};
  const Scalar element = task.format.result;
  if (!(made == Role::kTaps ? cpu::check_filters : cpu::check_blocks)(result.check, element,
                                                                      workers))
    return result.flags();
  at::Tensor flags = result.flags().clone();
  redo_long_sums(job, made, tensors, addends, result.flags());
  cpu::sum_flagged(result.check.sum, element, workers);
  return flags;
}

at::Tensor flags_by_sample(const at::Tensor& flags, const Problem& problem, Role made) {
  const at::DimVector sizes = sizes_of(problem, made, flags.sizes().slice(0, 2));
  at::DimVector blocks(sizes);
  at::DimVector sides(sizes.size(), 1);
  for (size_t dim = 2; dim < sizes.size(); ++dim) {
    if (dim + 2 >= sizes.size()) sides[dim] = problem.rank == 1 ? 64 : Blocks::kSide;
    blocks[dim] = made == Role::kTaps ? 1 : divide_up(sizes[dim], sides[dim]);
  }
  at::Tensor samples = flags.reshape(blocks);
  for (int64_t dim = 2; dim < samples.dim() && made != Role::kTaps; ++dim)
    samples = samples.repeat_interleave(sides[dim], dim).narrow(dim, 0, sizes[dim]);
  return samples.expand(sizes);
}

}  // namespace halfwave
