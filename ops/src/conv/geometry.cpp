#include "ops/src/conv/geometry.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <halfwave/functional.h>

#include <algorithm>

#include "ops/src/formats.h"

namespace halfwave {
namespace {

// Keeps all arithmetic on positions far from overflow.
constexpr int64_t kLargestSetting = (int64_t{1} << 31) - 1;

PaddingMode parse_padding_mode(std::string_view name) {
  constexpr std::array<std::string_view, 4> kNames{"zeros", "reflect", "replicate", "circular"};
  const auto* found = std::ranges::find(kNames, name);
  TORCH_CHECK_VALUE(found != kNames.end(),
                    "padding_mode must be 'zeros', 'reflect', 'replicate' or 'circular', but got '",
                    name, "'");
  return static_cast<PaddingMode>(found - kNames.begin());
}

void check_channels(int64_t groups, const at::Tensor& input, const at::Tensor& weight,
                    const OptionalTensor& bias) {
  TORCH_CHECK(groups > 0, "groups must be positive, but got ", groups);
  TORCH_CHECK(weight.sym_size(0) >= groups && weight.sym_size(0) % groups == 0,
              "weight's first size must be a positive multiple of groups=", groups,
              ", but weight has sizes ", weight.sym_sizes());
  TORCH_CHECK(input.sym_size(1) == weight.sym_size(1) * groups, "input must have ",
              weight.sym_size(1) * groups, " channels for groups=", groups, " and weight of sizes ",
              weight.sym_sizes(), ", but has sizes ", input.sym_sizes());
  if (bias) check_bias(*bias, weight.sym_size(0), input);
}

c10::SymInt check_axis(const Settings& settings, const at::Tensor& input, const at::Tensor& weight,
                       int64_t axis) {
  const c10::SymInt size = input.sym_size(2 + axis);
  const c10::SymInt taps = weight.sym_size(2 + axis);
  const int64_t before = settings.padding[2 * axis];
  const int64_t after = settings.padding[2 * axis + 1];
  TORCH_CHECK(taps > 0, "weight must have taps on every axis, but has sizes ", weight.sym_sizes());
  TORCH_CHECK(size > 0 || input.sym_size(0) == 0 || input.sym_size(1) == 0,
              "input may be empty only in its batch or channels, but has sizes ",
              input.sym_sizes());

  const PaddingMode mode = parse_padding_mode(settings.padding_mode);
  if (mode == PaddingMode::kReflect || mode == PaddingMode::kCircular) {
    const c10::SymInt most = mode == PaddingMode::kReflect ? size - 1 : size;
    TORCH_CHECK(most >= std::max(before, after), "padding must be at most ", most,
                " with padding_mode='", settings.padding_mode, "' on an axis of size ", size,
                ", but got ", std::max(before, after));
  }

  const c10::SymInt padded = size + before + after;
  const c10::SymInt span = (taps - 1) * settings.dilation[axis] + 1;
  TORCH_CHECK(span <= padded, "Kernel size can't be greater than actual input size: on axis ", axis,
              ", weight of sizes ", weight.sym_sizes(), " with dilation ", settings.dilation,
              " spans ", span, ", but the padded input has ", padded);
  return (padded - span) / settings.stride[axis] + 1;
}

}  // namespace

at::Tensor make_placeholder(c10::SymIntArrayRef sizes, const at::Tensor& like) {
  return at::empty_strided_symint(sizes, c10::SymDimVector(sizes.size(), 0), like.options());
}

bool is_placeholder(const at::Tensor& tensor) {
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.sym_stride(dim) != 0 && tensor.sym_size(dim) != 1) return false;
  }
  return true;
}

// Channels-last if the input or the weight is, as in torch, which sees a line as a plane of one row
// and makes its input contiguous.
at::MemoryFormat output_layout(const at::Tensor& input, const at::Tensor& weight) {
  if (weight.dim() == 3) {
    const bool plain = weight.sym_stride(1) != 1;
    return plain ? at::MemoryFormat::Contiguous : weight.unsqueeze(2).suggest_memory_format();
  }
  const at::MemoryFormat layout = input.suggest_memory_format();
  return layout != at::MemoryFormat::Contiguous ? layout : weight.suggest_memory_format();
}

void check_list(const char* name, at::IntArrayRef values, int64_t count, int64_t least) {
  TORCH_CHECK(std::ssize(values) == count, name, " must have ", count, " entries, but got ",
              values);
  for (const int64_t value : values) {
    TORCH_CHECK(value >= least && value <= kLargestSetting, name, " must be from ", least, " to ",
                kLargestSetting, ", but got ", value);
  }
}

void check_like_input(const char* name, const at::Tensor& tensor, const at::Tensor& input) {
  TORCH_CHECK(tensor.scalar_type() == input.scalar_type(), name, " must have input's dtype ",
              input.scalar_type(), ", but has ", tensor.scalar_type());
  TORCH_CHECK(tensor.device() == input.device(), name, " must be on input's device ",
              input.device(), ", but is on ", tensor.device());
}

void check_lists(const Settings& settings, int64_t rank) {
  check_list("stride", settings.stride, rank, 1);
  check_list("padding", settings.padding, 2 * rank, 0);
  check_list("dilation", settings.dilation, rank, 1);
}

void check_bias(const at::Tensor& bias, const c10::SymInt& channels, const at::Tensor& input) {
  if (!bias.defined()) return;
  check_like_input("bias", bias, input);
  TORCH_CHECK(bias.dim() == 1 && bias.sym_size(0) == channels, "bias must have sizes [", channels,
              "], but has ", bias.sym_sizes());
}

void check_grad_output(const at::Tensor& grad_output, const ResultShape& output,
                       const at::Tensor& input) {
  const c10::SymIntArrayRef sizes(output.sizes);
  check_like_input("grad_output", grad_output, input);
  TORCH_CHECK(grad_output.sym_sizes() == sizes, "grad_output must have the output's sizes ", sizes,
              ", but has ", grad_output.sym_sizes());
}

at::Tensor ResultShape::empty_like(const at::Tensor& other) const {
  if (is_transposed_line()) {
    return at::empty_symint({sizes[0], sizes[2], sizes[1]}, other.options()).transpose(1, 2);
  }
  return at::empty_symint(sizes, other.options(), layout);
}

at::Tensor ResultShape::conform(const at::Tensor& result) const {
  if (is_transposed_line()) {
    const int64_t channels = result.size(1);
    const bool laid_out = result.strides().equals({channels * result.size(2), 1, channels});
    return laid_out ? result : empty_like(result).copy_(result);
  }
  at::Tensor dense = result.contiguous(layout);
  // An axis of size 1 can have any stride, and yet its stride tells torch the layout.
  dense.unsafeGetTensorImpl()->empty_tensor_restride(layout);
  return dense;
}

ResultShape output_shape(const Settings& settings, const at::Tensor& input,
                         const at::Tensor& weight, const OptionalTensor& bias) {
  const int64_t rank = weight.dim() - 2;
  TORCH_CHECK(rank >= 1 && rank <= kMaxRank && input.dim() == weight.dim(),
              "input and weight must both have 3, 4 or 5 dimensions, but have sizes ",
              input.sym_sizes(), " and ", weight.sym_sizes());
  check_lists(settings, rank);
  check_like_input("weight", weight, input);
  format_of(input);
  check_channels(settings.groups, input, weight, bias);

  // As in torch, an input with no channels gives an output with none.
  c10::SymDimVector sizes{input.sym_size(0),
                          input.sym_size(1) == 0 ? c10::SymInt(0) : weight.sym_size(0)};
  for (int64_t axis = 0; axis < rank; ++axis) {
    sizes.push_back(check_axis(settings, input, weight, axis));
  }
  return {sizes, output_layout(input, weight)};
}

std::array<ResultShape, 3> gradient_shapes(const Settings& settings, const at::Tensor& grad_output,
                                           const at::Tensor& input, const at::Tensor& weight) {
  const ResultShape output = output_shape(settings, input, weight, std::nullopt);
  check_grad_output(grad_output, output, input);
  const auto layout = is_placeholder(input) ? output_layout(grad_output, weight) : output.layout;
  return {{{c10::SymDimVector(input.sym_sizes()), layout},
           {c10::SymDimVector(weight.sym_sizes()), weight.suggest_memory_format()},
           {{weight.sym_size(0)}}}};
}

Problem make_problem(const Settings& settings, const at::Tensor& input, const at::Tensor& weight) {
  Problem problem{.batch = input.size(0),
                  .groups = settings.groups,
                  .group_inputs = weight.size(1),
                  .group_outputs = weight.size(0) / settings.groups,
                  .rank = static_cast<int>(weight.dim() - 2),
                  .dtype = format_of(input)};
  for (int64_t i = 0; i < problem.rank; ++i) {
    problem.all_axes[i] = {.size = input.size(2 + i),
                           .taps = weight.size(2 + i),
                           .stride = settings.stride[i],
                           .dilation = settings.dilation[i],
                           .before = settings.padding[2 * i],
                           .after = settings.padding[2 * i + 1],
                           .mode = parse_padding_mode(settings.padding_mode)};
  }
  return problem;
}

}  // namespace halfwave
