#include "ops/src/conv/functional.h"

#include <ATen/ops/constant_pad_nd.h>
#include <halfwave/functional.h>

#include <algorithm>

#include "ops/src/conv/geometry.h"

namespace halfwave {
namespace {

void check_channels(int64_t groups, const ForwardTensors& tensors) {
  const auto& [input, weight, bias] = tensors;
  check_like_input("weight", weight, input);
  TORCH_CHECK(groups > 0, "groups must be positive, but got ", groups);
  TORCH_CHECK(input.sym_size(1) == weight.sym_size(0), "input must have ", weight.sym_size(0),
              " channels for a transposed weight of sizes ", weight.sym_sizes(), ", but has sizes ",
              input.sym_sizes());
  TORCH_CHECK(weight.sym_size(1) > 0, "weight must have output channels, but has sizes ",
              weight.sym_sizes());
  check_bias(bias, weight.sym_size(1) * groups, input);
}

// With no output padding.
c10::SymInt least_size(const NormalCall& call, int64_t axis) {
  const Settings settings = call.settings();
  const auto& [input, weight, bias] = call.tensors();
  const c10::SymInt size = input.sym_size(2 + axis);
  const c10::SymInt taps = weight.sym_size(2 + axis);
  TORCH_CHECK(size > 0, "input may be empty only in its batch, but has sizes ", input.sym_sizes());
  constexpr int64_t kLongest = int64_t{1} << 61;
  TORCH_CHECK(size.maybe_as_int().value_or(0) < kLongest / settings.stride[axis] &&
                  taps.maybe_as_int().value_or(0) < kLongest / settings.dilation[axis],
              "the output would have over 2^61 samples on axis ", axis);
  return (size - 1) * settings.stride[axis] + (taps - 1) * settings.dilation[axis] + 1 -
         2 * settings.padding[2 * axis];
}

c10::SymInt result_size(const NormalCall& call, int64_t axis) {
  const Settings settings = call.settings();
  const auto& [input, weight, bias] = call.tensors();
  const int64_t extra = call.output_padding()[axis];
  TORCH_CHECK(extra < std::max(settings.stride[axis], settings.dilation[axis]),
              "output_padding must be smaller than either stride or dilation, but got ",
              call.output_padding(), " with stride ", settings.stride, " and dilation ",
              settings.dilation);
  c10::SymInt result = least_size(call, axis) + extra;
  TORCH_CHECK(result > 0 || (result == 0 && input.sym_size(0) == 0),
              "Output size is too small: on axis ", axis, ", input of sizes ", input.sym_sizes(),
              " and weight of sizes ", weight.sym_sizes(), " with padding ",
              settings.padding[2 * axis], " give ", result);
  return result;
}

}  // namespace

BackwardTensors as_input_gradient(const NormalCall& call) {
  const Settings settings = call.settings();
  const auto& [input, weight, bias] = call.tensors();
  const int64_t rank = weight.dim() - 2;
  check_lists(settings, rank);
  check_list("output_padding", call.output_padding(), rank, 0);
  check_channels(settings.groups, call.tensors());

  c10::SymDimVector sizes{input.sym_size(0), weight.sym_size(1) * settings.groups};
  // Output padding of a whole stride or more gives the convolution further outputs, here zero.
  at::DimVector zeros(2 * rank, 0);
  for (int64_t axis = 0; axis < rank; ++axis) {
    sizes.push_back(result_size(call, axis));
    zeros[2 * (rank - axis) - 1] = call.output_padding()[axis] / settings.stride[axis];
  }
  return {std::ranges::max(zeros) > 0 ? at::constant_pad_nd(input, zeros) : input,
          make_placeholder(sizes, input), weight, bias};
}

std::vector<int64_t> output_padding_for(const at::Tensor& input, const at::Tensor& weight,
                                        const ConvFuncOptions& options,
                                        at::IntArrayRef output_size) {
  const int64_t rank = rank_of(weight);
  Arguments given = arguments_of(options);
  given.transposed = true;
  const NormalCall call(rank, input, weight, given);
  check_lists(call.settings(), rank);
  TORCH_CHECK(std::ssize(output_size) == rank || std::ssize(output_size) == input.dim(),
              "output_size must have ", rank, " or ", input.dim(), " elements, but got ",
              output_size);
  std::vector<int64_t> padding(rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t least = least_size(call, axis).guard_int(__FILE__, __LINE__);
    const int64_t most = least + call.settings().stride[axis] - 1;
    const int64_t size = output_size[output_size.size() - rank + axis];
    TORCH_CHECK(size >= least && size <= most, "requested an output size of ", output_size,
                ", but valid sizes on axis ", axis, " range from ", least, " to ", most);
    padding[axis] = size - least;
  }
  return padding;
}

at::Tensor bias_column(const NormalCall& call) {
  at::DimVector sizes(call.tensors().weight.dim() - 1, 1);
  sizes[0] = -1;
  return call.tensors().bias.reshape(sizes);
}

}  // namespace halfwave
