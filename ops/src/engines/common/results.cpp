#include "ops/src/engines/common/results.h"

#include <ATen/ops/empty.h>

#include "kernels/elementwise/launch.h"
#include "ops/src/engines/common/tiles.h"
#include "ops/src/formats.h"
#include "ops/src/gpu.h"

namespace halfwave {

TensorView view_of(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  const auto stride = [&](int64_t dim) { return tensor.size(dim) == 1 ? 0 : tensor.stride(dim); };
  const int64_t channels = tensor.dim() == 1 ? 0 : 1;
  TensorView view{.data = static_cast<std::byte*>(const_cast<void*>(tensor.const_data_ptr())),
                  .element = scalar_of(format_of(tensor)),
                  .items = channels == 0 ? 1 : tensor.size(0),
                  .channels = tensor.size(channels),
                  .item_stride = stride(0),
                  .channel_stride = stride(channels)};
  for (int64_t dim = 2; dim < tensor.dim(); ++dim) {
    view.sizes[kMaxRank - tensor.dim() + dim] = tensor.size(dim);
    view.strides[kMaxRank - tensor.dim() + dim] = stride(dim);
  }
  return view;
}

at::MemoryFormat layout_of(const Problem& problem) {
  if (!problem.channels_last) return at::MemoryFormat::Contiguous;
  return problem.rank == 2 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::ChannelsLast3d;
}

at::Tensor empty_output(const Problem& problem, const at::Tensor& like) {
  return at::empty(
      sizes_of(problem, Role::kOutput, {problem.batch, problem.groups * problem.group_outputs}),
      like.options(), layout_of(problem));
}

at::Tensor in_layout(const at::Tensor& tensor, bool channels_last) {
  // The axes in the order of memory.
  const auto ordered = [](const at::Tensor& each, bool last) {
    return last ? each.movedim(1, -1) : each;
  };
  if (ordered(tensor, channels_last).is_contiguous()) return tensor;
  at::Tensor copy = tensor.new_empty(ordered(tensor, channels_last).sizes());
  if (channels_last) copy = copy.movedim(-1, 1);
  if (!ordered(tensor, !channels_last).is_contiguous()) return copy.copy_(tensor);
  copy_lines(copy.flatten(2), tensor.flatten(2));
  return copy;
}

void copy_lines(const at::Tensor& to, const at::Tensor& from) {
  const int64_t read = from.stride(2) == 1 ? 2 : 1;  // The axis along which its neighbours lie.
  const int64_t written = 3 - read;
  const auto [least, most] = std::minmax({from.size(1), from.size(2)});
  if (from.stride(read) != 1 || to.stride(written) != 1 || least < 8 || most > 1 << 30 ||
      from.element_size() > 4 || to.device() != from.device() || !gpu::serves(to.device())) {
    to.copy_(from);
    return;
  }
  const TransposeArguments arguments{
      {view_of(from).data, view_of(from).item_stride, from.stride(written)},
      {to.data_ptr(), view_of(to).item_stride, to.stride(read)},
      static_cast<int>(from.size(written)),
      static_cast<int>(from.size(read))};
  gpu::launch(transpose_call(arguments, static_cast<int>(from.element_size()), from.size(0)),
              &arguments, from.device());
}

GradientList start_gradients(const BackwardTensors& tensors, GradientMask mask) {
  GradientList gradients;
  if (mask[1]) gradients[1] = tensors.weight.new_empty(tensors.weight.sizes());
  if (!mask[2]) return gradients;
  at::DimVector dims{0};
  for (int64_t dim = 2; dim < tensors.grad_output.dim(); ++dim) dims.push_back(dim);
  gradients[2] = tensors.grad_output.sum(dims);
  return gradients;
}

void sum_slices(const at::Tensor& parts, const at::Tensor& grad_taps, const at::Tensor& grad_bias) {
  const TensorView taps = view_of(grad_taps);
  const TensorView bias = view_of(grad_bias);
  const auto count = static_cast<int>(parts.numel() / parts.size(0));
  const SumArguments arguments{.parts = parts.const_data_ptr<float>(),
                               .grad_taps = taps.data,
                               .grad_bias = bias.data,
                               .slices = static_cast<int>(parts.size(0)),
                               .taps = count - static_cast<int>(bias.channels),
                               .count = count,
                               .data = taps ? taps.element : bias.element};
  gpu::launch(sum_call(arguments), &arguments, parts.device());
}

at::Tensor empty_input_gradient(const Job& job, const Tiling& tiling, const at::Tensor& like) {
  const Problem& problem = job.problem;
  const Tiles tiles(job, tiling);
  at::DimVector sizes{problem.batch, problem.groups * problem.group_inputs};
  bool has_gaps = false;
  for (int i = 0; i < problem.rank; ++i) {
    sizes.push_back(tiles.length(i, Role::kInput));
    const Window& window = tiles.tiling().axes[i].input;
    has_gaps = has_gaps || window.phases < window.pitch;
  }
  const at::Tensor gradient =
      tiles.pads()
          ? at::empty(sizes,
                      like.options().dtype(c10::promoteTypes(like.scalar_type(), at::kFloat)))
          : at::empty(sizes, like.options(), layout_of(problem));
  return has_gaps ? gradient.zero_() : gradient;
}

at::Tensor finished_input_gradient(const Job& job, const Tiling& tiling, const at::Tensor& written,
                                   const at::Tensor& like) {
  const Tiles tiles(job, tiling);
  if (!tiles.pads()) return written;
  return tiles.folded(written).to(like.scalar_type(), false, false, layout_of(job.problem));
}

}  // namespace halfwave
