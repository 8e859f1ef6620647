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
      : check(check_of(task, made, noise.model, job.request.may_mask)), made_(made) {
    DirectSum& sum = check.sum;
    const int64_t channels = int64_t{sum.groups.value} * sum.made;
    const int64_t blocks = made == Role::kTaps ? 1 : sum.blocks.count.value;
    TORCH_CHECK(sum.items * channels * sum.blocks.count.value <= std::numeric_limits<int>::max(),
                "a result that is checked may have up to 2^31 blocks of 64 samples: name a "
                "precision, or use smaller tensors");
    const int64_t trait_bytes = channels * int64_t{sizeof(FilterTraits<double>)};
    const int64_t flag_count = sum.items * channels * blocks;
    const int64_t list_bytes = job.device.gpu ? 4 * (flag_count + 1) : 0;
    memory_ = noise.levels.new_empty(trait_bytes + list_bytes + flag_count, at::kByte);
    check.traits = memory_.data_ptr();
    int* const list = reinterpret_cast<int*>(static_cast<std::byte*>(check.traits) + trait_bytes);

    // The flags lie as the result does, so that neighbouring threads write neighbours.
    const SumTensor& result = sum.result.values;
    const bool channels_last = (sum.made > 1 ? result.channel_stride : result.group_stride) == 1;
    const int64_t by_channel = channels_last ? 1 : blocks;
    sum.flags = {static_cast<std::byte*>(check.traits) + trait_bytes + list_bytes,
                 channels * blocks,
                 sum.made * by_channel,
                 by_channel,
                 {0, 0,
                  made == Role::kTaps ? 0
                  : channels_last     ? channels
                                      : 1}};
    sum.list = {.length = made == Role::kTaps ? nullptr : list,
                .places = list + 1,
                .all = static_cast<int>(sum.items * channels * sum.blocks.count.value),
                .made = Divisor(sum.made),
                .channels = Divisor(static_cast<int>(channels)),
                .channels_last = channels_last && made != Role::kTaps};
    take_levels(noise.levels);
  }

  [[nodiscard]] at::Tensor flags() const {
    const DirectSum& sum = check.sum;
    const int64_t blocks = made_ == Role::kTaps ? 1 : sum.blocks.count.value;
    const at::Tensor flags = memory_.as_strided(
        {sum.items, sum.groups.value * sum.made, blocks},
        {sum.flags.item_stride, sum.flags.channel_stride, sum.flags.strides[2]},
        static_cast<std::byte*>(sum.flags.data) - static_cast<std::byte*>(check.traits));
    return made_ == Role::kTaps ? flags.transpose(0, 1) : flags;
  }

  Check check;

 private:
  void take_levels(const at::Tensor& levels) {
    const int channel_dim = made_ == Role::kTaps ? 0 : 1;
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

  Role made_;
  at::Tensor memory_;
};

// The Toeplitz kernels are far quicker where they serve.
void sum_flagged(const Job& job, Role made, const SumTask& task, at::Device device) {
  std::optional<toeplitz::Launch> own = toeplitz::repair_launch(job, made, task);
  if (!own) return on_gpu::sum_flagged(task, job.device, gpu::launcher(device));
  at::Tensor parts;
  if (const int slices = own->arguments.slices.value; own->shape.grad_taps && slices > 1) {
    parts = at::empty(slices * own->part_bytes(), at::device(device).dtype(at::kByte));
    own->arguments.parts = static_cast<float*>(parts.data_ptr());
  }
  gpu::launch(own->call(), &own->arguments, device);
}

}  // namespace

at::Tensor repair(const Job& job, Role made, const Noise& noise, const SumTask& task) {
  const CheckedResult result(job, made, noise, task);
  const at::Device device = noise.levels.device();
  (made == Role::kTaps ? on_gpu::check_filters : on_gpu::check_blocks)(result.check, task.format,
gpu::launcher(device));
  sum_flagged(job, made, {result.check.sum, task.format, task.may_use_tensor_cores}, device);
  return result.flags();
}

at::Tensor repair(const Job& job, Role made, const Noise& noise, PerResult<at::Tensor> tensors,
                  const at::Tensor& bias) {
  const at::Device device = noise.levels.device();
  if (!device.is_cpu() && !gpu::serves(device)) {
    // We have no kernels for this device, so its results are mended on the CPU.
    const at::Tensor own = tensors[made];
    for (const Role role : kResults) tensors[role] = tensors[role].cpu();
    const at::Tensor flags = repair(job, made, {noise.levels.cpu(), noise.model}, tensors,
                                    bias.defined() ? bias.cpu() : bias);
    own.copy_(tensors[made]);
    return flags.to(device);
  }
  if (made != Role::kTaps) tensors.taps = tensors.taps.contiguous();
  const at::Tensor addends = bias.defined() ? bias.contiguous() : bias;
  const SumTask task = direct_sum(
      job.problem, made,
      {.values = {view_of(tensors.output), view_of(tensors.input), view_of(tensors.taps)},
       .bias = view_of(addends).data});
  if (!device.is_cpu()) return repair(job, made, noise, task);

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
