#include "ops/src/engines/cpu/engine.h"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/Version.h>

#include <algorithm>

#include "kernels/cpu/convolution.h"
#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/tensor.h"
#include "ops/src/engines/common/frozen.h"
#include "ops/src/engines/common/levels.h"
#include "ops/src/engines/common/results.h"

namespace halfwave::cpu {
namespace {

// at::parallel_for is inline, so it would need this library to link the very OpenMP that torch has.
// An iterator over a byte for each worker reaches the same pool from inside torch.
void run_on_torch_threads(int workers, const std::function<void(int)>& work) {
  const at::Tensor marks = at::detail::empty_cpu({workers}, at::kByte);
  const auto* first = static_cast<const char*>(marks.const_data_ptr());
  at::TensorIterator::borrowing_nullary_op(marks).for_each(
      [&](char** data, const int64_t* /*strides*/, int64_t count) {
        for (int64_t i = 0; i < count; ++i) work(static_cast<int>(data[0] - first + i));
      },
      /*grain_size=*/1);
}

at::Tensor in_large_pages(at::Tensor fresh) {
  prefer_large_pages(fresh.data_ptr(), fresh.nbytes());
  return fresh;
}

at::Tensor empty_result(const Problem& problem, Role role, const at::Tensor& like) {
  const int64_t width = role == Role::kInput ? problem.group_inputs : problem.group_outputs;
  at::DimVector sizes = sizes_of(problem, role, {problem.batch, problem.groups * width});
  if (!problem.channels_last) return in_large_pages(like.new_empty(sizes));
  std::rotate(sizes.begin() + 1, sizes.begin() + 2, sizes.end());
  return in_large_pages(like.new_empty(sizes)).movedim(-1, 1);
}

template <class Tensors>
void run(void (*kernel)(const Context&, const Tensors&), const Job& job, const Plan& plan,
         const CpuPass& pass, const Tensors& tensors, const at::Tensor& like,
         const Noises& noises) {
  const Threads threads = torch_threads();
  const at::Tensor workspace =
      in_large_pages(like.new_empty(plan.workspace(job.problem, pass, threads.count), at::kByte));
  kernel({job.problem, plan, threads, static_cast<std::byte*>(workspace.data_ptr()),
          records_of<Levels<float>>(noises[pass.backward ? Role::kInput : Role::kOutput].levels),
          records_of<TapsLevels<float>>(noises.taps.levels)},
         tensors);
}

}  // namespace

Threads torch_threads() { return {at::get_num_threads(), run_on_torch_threads}; }

Device describe_host() {
  static const Device device = [] {
    const std::string capability = at::get_cpu_capability();
    const int lanes = capability == "AVX512" ? 16 : capability == "AVX2" ? 8 : 4;
    return Device{.vector_lanes = std::min(lanes, widest_lanes()),
                  .cache_bytes = cache_bytes(),
                  .sixteen_bit_level = lanes == 16 ? sixteen_bit_level() : 0};
  }();
  return device;
}

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors,
                   Noises& noises) {
  const auto& [input, weight, bias] = tensors;
  at::Tensor output = empty_result(job.problem, Role::kOutput, input);
  Forward views{view_of(input), view_of(weight), view_of(bias), view_of(output)};
  at::Tensor in_use;
  FrozenFilters frozen;
  if (plan.forward.use == LaneUse::kChannels) frozen = {job, weight};
  if (frozen.keeps()) {
    views.kept = [&](int64_t chunk, int64_t bytes, const std::function<void(std::byte*)>& make) {
      in_use.reset();
      in_use = frozen.get(chunk, [&] {
        const at::Tensor fresh = in_large_pages(tensors.weight.new_empty(bytes, at::kByte));
        make(static_cast<std::byte*>(fresh.data_ptr()));
        return FilterSpectra{fresh};
      })[0];
      return static_cast<std::byte*>(in_use.data_ptr());
    };
  }
  noises.output = empty_noise(job, plan.forward.tiling, Role::kOutput, input);
  run(convolve, job, plan, plan.forward, views, input, noises);
  return output;
}

GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask, Noises& noises) {
  const auto& [grad_output, input, weight, addend] = tensors;
  GradientList gradients;
  if (mask[0]) gradients[0] = empty_result(job.problem, Role::kInput, weight);
  if (mask[0] && skips_inputs(job.problem, plan)) gradients[0].zero_();
  if (mask[1]) gradients[1] = weight.new_empty(weight.sizes());
  if (mask[2]) gradients[2] = weight.new_empty(weight.size(0));
  if (mask[0]) noises.input = empty_noise(job, plan.backward.tiling, Role::kInput, weight);
  if (mask[1]) noises.taps = empty_noise(job, plan.backward.tiling, Role::kTaps, weight);
  run(convolve_backward, job, plan, plan.backward,
      {view_of(grad_output), view_of(mask[1] ? input : at::Tensor()),
       view_of(mask[0] ? weight : at::Tensor()), view_of(gradients[0]), view_of(gradients[1]),
       view_of(gradients[2])},
      weight, noises);
  return gradients;
}

}  // namespace halfwave::cpu
