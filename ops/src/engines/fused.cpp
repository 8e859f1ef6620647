// The fused engine: hands tensors to the plane kernel.
#include <algorithm>
#include <bit>

#include "kernels/plan/plane_plan.h"
#include "ops/src/engines/engine.h"
#include "ops/src/gpu.h"

namespace halfwave {
namespace {

constexpr int64_t kLargestRowStride = int64_t{1} << 22;  // Offsets in a plane are 32-bit.

at::Tensor with_contiguous_rows(const at::Tensor& planes) {
  const bool readable = planes.stride(3) == 1 && planes.stride(2) < kLargestRowStride;
  return readable ? planes : planes.contiguous();
}

// For reading and for writing: the kernel's arguments do not tell the two apart.
void* address_of(const at::Tensor& tensor) {
  return tensor.defined() ? const_cast<void*>(tensor.const_data_ptr()) : nullptr;
}

// An axis of size 1 may have any stride.
int64_t stride_of(const at::Tensor& planes, int dim) {
  return planes.size(dim) == 1 ? 0 : planes.stride(dim);
}

PlaneBatch batch_of(const at::Tensor& planes) {
  if (!planes.defined()) return {};
  return {.data = address_of(planes),
          .item_stride = stride_of(planes, 0),
          .channel_stride = stride_of(planes, 1),
          .row_stride = static_cast<int>(stride_of(planes, 2)),
          .rows = static_cast<int>(planes.size(2)),
          .columns = static_cast<int>(planes.size(3))};
}

// Filters [channels, 1, rows, columns], as one item.
PlaneBatch batch_of_filters(const at::Tensor& filters) {
  PlaneBatch batch = batch_of(filters);
  std::swap(batch.item_stride, batch.channel_stride);
  return batch;
}

int row_alignment(const PlaneBatch& planes, Format dtype) {
  const uint64_t strides = planes.item_stride | planes.channel_stride | planes.row_stride;
  return 1 << std::countr_zero(reinterpret_cast<uintptr_t>(planes.data) | strides * dtype.bytes() |
                               16U);
}

PlaneLaunch plan_launch(const Job& job, PlanePass pass, PlaneArguments& arguments) {
  const Format dtype = job.problem.dtype;
  const int alignment =
      std::min({row_alignment(arguments.source, dtype), row_alignment(arguments.result, dtype),
                row_alignment(arguments.input, dtype)});
  const PlaneLaunch launch = plan_plane(job.problem, job.plan, pass, job.device, alignment);
  arguments.batch = static_cast<int>(job.problem.batch);
  arguments.channels = static_cast<int>(job.problem.groups);
  arguments.slices = launch.slices;
  return launch;
}

}  // namespace

at::Tensor fused_forward(const Job& job, const ForwardTensors& tensors) {
  const at::Tensor input = with_contiguous_rows(tensors.input);
  const at::Tensor weight = with_contiguous_rows(tensors.weight);
  const at::Tensor bias = tensors.bias.defined() ? tensors.bias.contiguous() : at::Tensor();
  at::Tensor output =
      input.new_empty(sizes_of(job.problem, Role::kOutput, input.sizes().slice(0, 2)));

  PlaneArguments arguments;
  arguments.source = batch_of(input);
  arguments.result = batch_of(output);
  arguments.taps = batch_of_filters(weight);
  arguments.bias = address_of(bias);
  gpu::launch_plane(plan_launch(job, PlanePass::forward(), arguments), arguments, input.device());
  return output;
}

GradientList fused_backward(const Job& job, const BackwardTensors& tensors, GradientMask mask) {
  const at::Tensor grad_output = with_contiguous_rows(tensors.grad_output);
  const at::Tensor input = mask[1] ? with_contiguous_rows(tensors.input) : at::Tensor();
  const at::Tensor weight = with_contiguous_rows(tensors.weight);
  GradientList gradients;
  if (mask[0]) gradients[0] = weight.new_empty(tensors.input.sizes());

  PlaneArguments arguments;
  arguments.source = batch_of(grad_output);
  arguments.result = batch_of(gradients[0]);
  arguments.input = batch_of(input);
  arguments.taps = batch_of_filters(weight);
  const PlaneLaunch launch = plan_launch(job, {true, mask[0], mask[1], mask[2]}, arguments);

  // Blocks that share a channel write their parts side by side. Adding those up afterwards, and not
  // with atomics, gives the same bits every time.
  const int64_t channels = job.problem.groups;
  const auto parts = weight.options().dtype(launch.slices == 1 ? weight.scalar_type() : at::kFloat);
  if (mask[1]) {
    gradients[1] =
        weight.new_empty(sizes_of(job.problem, Role::kTaps, {launch.slices, channels}), parts);
  }
  if (mask[2]) gradients[2] = weight.new_empty({launch.slices, channels}, parts);
  arguments.grad_taps = batch_of(gradients[1]);
  arguments.grad_bias = address_of(gradients[2]);
  gpu::launch_plane(launch, arguments, weight.device());

  const auto total = [&](const at::Tensor& slices, at::IntArrayRef sizes) {
    return (launch.slices == 1 ? slices : slices.sum(0).to(weight.scalar_type())).view(sizes);
  };
  if (mask[1]) gradients[1] = total(gradients[1], weight.sizes());
  if (mask[2]) gradients[2] = total(gradients[2], channels);
  return gradients;
}

}  // namespace halfwave
