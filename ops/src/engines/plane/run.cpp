// The fused engine: hands tensors to the plane kernel.
#include <ATen/ops/empty.h>

#include <algorithm>
#include <bit>
#include <tuple>

#include "kernels/core/lru_cache.h"
#include "kernels/plane/tile_search.h"
#include "ops/src/engines/common/results.h"
#include "ops/src/engines/engine.h"
#include "ops/src/gpu.h"

namespace halfwave {
namespace {

// For reading and for writing: the kernel's arguments do not tell the two apart.
void* address_of(const at::Tensor& tensor) {
  return tensor.defined() ? const_cast<void*>(tensor.const_data_ptr()) : nullptr;
}

// An axis of size 1 may have any stride.
int64_t stride_of(const at::Tensor& tensor, int64_t dim) {
  return tensor.size(dim) == 1 ? 0 : tensor.stride(dim);
}

PlaneBatch batch_of(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  const bool volume = tensor.dim() == 5;
  return {.data = address_of(tensor),
          .item_stride = stride_of(tensor, 0),
          .channel_stride = stride_of(tensor, 1),
          .plane_stride = volume ? stride_of(tensor, 2) : 0,
          .row_stride = static_cast<int>(stride_of(tensor, -2)),
          .column_stride = static_cast<int>(stride_of(tensor, -1)),
          .planes = volume ? static_cast<int>(tensor.size(2)) : 1,
          .rows = static_cast<int>(tensor.size(-2)),
          .columns = static_cast<int>(tensor.size(-1))};
}

// Filters [channels, 1, ...], as one item.
PlaneBatch batch_of_filters(const at::Tensor& filters) {
  PlaneBatch batch = batch_of(filters);
  std::swap(batch.item_stride, batch.channel_stride);
  return batch;
}

class Fused {
 public:
  Fused(const Job& job, at::Device device) : job_(job), device_(device) {}

  [[nodiscard]] at::Tensor forward(const ForwardTensors& tensors) const {
    const at::Tensor input = readable(tensors.input);
    const at::Tensor weight = tensors.weight.contiguous();
    const at::Tensor bias = tensors.bias.defined() ? tensors.bias.contiguous() : at::Tensor();
    at::Tensor output = empty_output(problem_, input);
    const auto launch = plan(PlanePass::forward(), {input, output});
    PlaneArguments arguments = launch->arguments;
    arguments.source = batch_of(input);
    arguments.result = batch_of(output);
    arguments.taps = batch_of_filters(weight);
    arguments.bias = address_of(bias);
    gpu::launch_plane(*launch, arguments, device_);
    return output;
  }

  [[nodiscard]] GradientList backward(const BackwardTensors& given, GradientMask mask) const {
    const BackwardTensors tensors{readable(given.grad_output),
                                  mask[1] ? readable(given.input) : at::Tensor(),
                                  given.weight.contiguous()};
    GradientList gradients;
    if (mask[0]) gradients[0] = empty_input_gradient(job_, tensors.weight);
    if (mask[1]) gradients[1] = tensors.weight.new_empty(tensors.weight.sizes());
    if (mask[2]) gradients[2] = tensors.weight.new_empty(problem_.groups);
    if (mask[0] && mask[1] && !job_.plan.tilings->joint_gradients) {
      launch_backward(tensors, {gradients[0], {}, {}});
      launch_backward(tensors, {at::Tensor(), gradients[1], gradients[2]});
    } else {
      launch_backward(tensors, gradients);
    }
    if (mask[0]) gradients[0] = finished_input_gradient(job_, gradients[0], tensors.weight);
    return gradients;
  }

 private:
  [[nodiscard]] const Tiling& tiling(Role made) const { return job_.plan.tilings->making(made); }

  // The tensor itself, if its rows or pixels are contiguous as the result's are.
  [[nodiscard]] at::Tensor readable(const at::Tensor& tensor) const {
    const int64_t inner = problem_.channels_last ? 1 : -1;
    const int64_t row =
        std::max(stride_of(tensor, -2) * problem_.axes()[problem_.rank - 2].dilation,
                 stride_of(tensor, -1) * tensor.size(-1));
    const bool dense = tensor.size(inner) == 1 || tensor.stride(inner) == 1;
    return dense && row <= kLongestRow ? tensor : tensor.contiguous(layout_of(problem_));
  }

  void launch_backward(const BackwardTensors& tensors, const GradientList& gradients) const {
    const auto& [grad_input, grad_weight, grad_bias] = gradients;
    // A gradient that is to be folded has a layout of its own, which the planner knows.
    const bool folds = folds_gradient(problem_, tiling(Role::kInput));
    const auto launch =
        plan({true, grad_input.defined(), grad_weight.defined(), grad_bias.defined()},
             {tensors.grad_output, tensors.input, folds ? at::Tensor() : grad_input});
    PlaneArguments arguments = launch->arguments;
    arguments.source = batch_of(tensors.grad_output);
    arguments.result = batch_of(grad_input);
    arguments.input = batch_of(tensors.input);
    arguments.taps = batch_of_filters(tensors.weight);
    arguments.grad_taps = batch_of_filters(grad_weight);
    arguments.grad_bias.data = address_of(grad_bias);
    const int64_t taps = grad_weight.defined() ? grad_weight.numel() : 0;
    const int64_t count = taps + (grad_bias.defined() ? problem_.groups : 0);
    if (arguments.slices == 1 || count == 0) return gpu::launch_plane(*launch, arguments, device_);

    const at::Tensor parts =
        at::empty({arguments.slices, count}, tensors.weight.options().dtype(at::kFloat));
    const SumArguments sum{.parts = parts.const_data_ptr<float>(),
                           .grad_taps = arguments.grad_taps.data,
                           .grad_bias = arguments.grad_bias.data,
                           .slices = arguments.slices,
                           .taps = static_cast<int>(taps),
                           .count = static_cast<int>(count),
                           .data = launch->kernel.shape.taps.data};
    arguments.grad_taps.data = parts.data_ptr<float>();
    arguments.grad_bias.data = parts.data_ptr<float>() + taps;
    arguments.grad_taps.item_stride = arguments.grad_bias.item_stride = count;
    gpu::launch_plane(*launch, arguments, device_);
    gpu::sum_slices(sum, device_);
  }

  [[nodiscard]] int alignment_of(std::initializer_list<at::Tensor> tensors) const {
    uint64_t bits = 16;
    for (const at::Tensor& tensor : tensors) {
      if (!tensor.defined()) continue;
      const PlaneBatch batch = batch_of(tensor);
      const int64_t outer = problem_.channels_last ? batch.column_stride : batch.channel_stride;
      bits |= reinterpret_cast<uintptr_t>(batch.data) |
              (batch.item_stride | batch.plane_stride | batch.row_stride | outer) *
                  tensor.element_size();
    }
    return 1 << std::countr_zero(bits);
  }

  [[nodiscard]] std::shared_ptr<const PlaneLaunch> plan(
      PlanePass pass, std::initializer_list<at::Tensor> tensors) const {
    constexpr int64_t kCachedLaunches = 2048;
    using Key = std::tuple<int, std::array<bool, 4>, Problem, Format, Device>;
    static LruCache<Key, PlaneLaunch> launches(kCachedLaunches);
    const PlaneTask task{problem_, job_.plan.precision, pass, job_.device, alignment_of(tensors)};
    const Key key{task.alignment,
                  {pass.backward, pass.result, pass.grad_taps, pass.grad_bias},
                  problem_,
                  task.precision,
                  task.device};
    return launches.get(key, /*pin=*/false, [&] {
      const Role made = !pass.backward ? Role::kOutput : pass.result ? Role::kInput : Role::kTaps;
      return std::make_shared<PlaneLaunch>(plan_plane(task, tiling(made)).value());
    });
  }

  const Job& job_;
  const Problem& problem_ = job_.problem;
  at::Device device_;
};

}  // namespace

at::Tensor fused_forward(const Job& job, const ForwardTensors& tensors) {
  return Fused(job, tensors.input.device()).forward(tensors);
}

GradientList fused_backward(const Job& job, const BackwardTensors& tensors, GradientMask mask) {
  return Fused(job, tensors.input.device()).backward(tensors, mask);
}

}  // namespace halfwave
