#include "ops/src/sequences/call.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mul.h>

#include <algorithm>
#include <span>

#include "kernels/core/arithmetic.h"
#include "ops/src/formats.h"
#include "ops/src/tracking.h"

namespace halfwave::sequences {
namespace {

constexpr std::array<std::string_view, 4> kModeNames{"causal", "circular", "strict", "same"};

void check_device(const char* name, const at::Tensor& tensor, const at::Tensor& input) {
  TORCH_CHECK(tensor.device() == input.device(), name, " must be on input's device ",
              input.device(), ", but is on ", tensor.device());
}

void check_coefficients(const char* name, const at::Tensor& tensor, const at::Tensor& input) {
  const at::ScalarType dtype = tensor.scalar_type();
  TORCH_CHECK(dtype == input.scalar_type() || (dtype == at::kFloat && input.element_size() == 2),
              name, " must have input's dtype ", input.scalar_type(),
              ", or be Float beside a 16-bit input, but has ", dtype);
  check_device(name, tensor, input);
}

// The last axis, with zeros before it and after it up to `length`, or cut there.
at::Tensor placed(const at::Tensor& values, int64_t first, int64_t length) {
  const int64_t after = length - first - values.size(-1);
  return first > 0 || after > 0 ? at::constant_pad_nd(values, {first, after})
                                : values.narrow(-1, 0, length);
}

}  // namespace

Mode parse_mode(std::string_view name) {
  const auto* found = std::ranges::find(kModeNames, name);
  TORCH_CHECK_VALUE(found != kModeNames.end(),
                    "mode must be 'causal', 'circular', 'strict' or 'same', but got '", name, "'");
  return static_cast<Mode>(found - kModeNames.begin());
}

std::string_view mode_name(Mode mode) { return kModeNames[static_cast<size_t>(mode)]; }

Call make_call(const at::Tensor& input, const at::Tensor& kernel,
               const LongConvFuncOptions& options) {
  const auto broadcast = [&](const at::Tensor& gate) {
    const bool grows = gate.defined() && gate.sym_sizes() != input.sym_sizes() &&
                       at::is_expandable_to(gate.sym_sizes(), input.sym_sizes());
    return grows ? gate.expand_as(input) : gate;
  };
  return {input,
          kernel,
          broadcast(options.pregate()),
          broadcast(options.postgate()),
          options.skip(),
          parse_mode(options.mode()),
          options.precision(),
          options.algorithm(),
          options.cu_seqlens()};
}

void write_gated(at::Tensor result, const at::Tensor& lines, const at::Tensor& gate) {
  const at::Tensor values = lines.reshape(result.sizes());
  gate.defined() ? at::mul_out(result, values, gate) : result.copy_(values);
}

void check_kernel(const at::Tensor& kernel) {
  TORCH_CHECK((kernel.dim() == 2 || kernel.dim() == 3) && kernel.sym_size(-1) > 0,
              "kernel must be [channels, taps] or [batch, channels, taps], with at least one tap, "
              "but has sizes ",
              kernel.sym_sizes());
  TORCH_CHECK(kernel.is_floating_point(), "kernel must be real floating point, but is ",
              kernel.scalar_type());
}

void Call::check() const {
  check_settings(precision, algorithm);
  TORCH_CHECK(input.dim() == 3, "input must be [batch, channels, length], but has sizes ",
              input.sym_sizes());
  format_of(input);
  check_kernel(kernel);
  const c10::SymInt filters = kernel.sym_size(-2);
  TORCH_CHECK(filters == input.sym_size(1) || (filters > 0 && input.sym_size(1) % filters == 0),
              "kernel must have input's ", input.sym_size(1),
              " channels, or a number of groups that divides them, but has sizes ",
              kernel.sym_sizes());
  TORCH_CHECK(
      kernel.dim() == 2 || kernel.sym_size(0) == input.sym_size(0) || kernel.sym_size(0) == 1,
      "a kernel for each item must have input's batch of ", input.sym_size(0), ", but has sizes ",
      kernel.sym_sizes());
  check_coefficients("kernel", kernel, input);
  if (pregate.defined()) check_like_input("pregate", pregate);
  if (postgate.defined()) check_like_input("postgate", postgate);
  if (cu_seqlens.defined()) {
    const at::ScalarType dtype = cu_seqlens.scalar_type();
    TORCH_CHECK(cu_seqlens.dim() == 1 && (dtype == at::kInt || dtype == at::kLong),
                "cu_seqlens must be a list of int32 or int64 offsets, but is ", dtype, " of sizes ",
                cu_seqlens.sym_sizes());
    TORCH_CHECK_VALUE(mode != Mode::kCircular, "mode 'circular' takes no cu_seqlens");
    check_device("cu_seqlens", cu_seqlens, input);
  }
  if (!skip.defined()) return;
  TORCH_CHECK(skip.dim() == 1 && skip.sym_size(0) == input.sym_size(1), "skip must have sizes [",
              input.sym_size(1), "], but has ", skip.sym_sizes());
  check_coefficients("skip", skip, input);
}

void Call::check_like_input(const char* name, const at::Tensor& sequence) const {
  TORCH_CHECK(sequence.sym_sizes() == input.sym_sizes(), name, " must have input's sizes ",
              input.sym_sizes(),
              name == std::string_view("grad_output") ? "" : ", or broadcast to them", ", but has ",
              sequence.sym_sizes());
  TORCH_CHECK(sequence.scalar_type() == input.scalar_type(), name, " must have input's dtype ",
              input.scalar_type(), ", but has ", sequence.scalar_type());
  check_device(name, sequence, input);
}

Call Call::autocast() const {
  Call cast = *this;
  for (at::Tensor* sequence : {&cast.input, &cast.pregate, &cast.postgate}) {
    *sequence = autocast_operand(*sequence);
  }
  for (at::Tensor* coefficients : {&cast.kernel, &cast.skip}) {
    *coefficients = autocast_coefficients(*coefficients);
  }
  return cast;
}

at::Tensor Call::empty_result(Operand like) const {
  const at::Tensor model = operands()[like];
  const c10::SymIntArrayRef sizes = model.sym_sizes();
  const bool transposed =
      like != kKernel && like != kSkip && input.sym_stride(1) == 1 && input.sym_stride(2) > 1;
  if (!transposed) return at::empty_symint(sizes, model.options());
  return at::empty_symint({sizes[0], sizes[2], sizes[1]}, model.options()).transpose(1, 2);
}

void Call::check_offsets() const {
  if (!cu_seqlens.defined()) return;
  constexpr int64_t kMostSequences = 1 << 24;
  TORCH_CHECK(cu_seqlens.size(0) <= kMostSequences, "cu_seqlens may have 2^24 offsets, but has ",
              cu_seqlens.size(0));
  if (!cu_seqlens.is_cpu()) return;
  const at::Tensor offsets = cu_seqlens.to(at::kLong).contiguous();
  const std::span values(offsets.const_data_ptr<int64_t>(), offsets.numel());
  TORCH_CHECK_VALUE(values.empty() || (std::ranges::is_sorted(values) && values.front() >= 0 &&
                                       values.back() <= input.size(2)),
                    "cu_seqlens must lie between 0 and the input's length of ", input.size(2),
                    ", and never fall");
}

Call Call::with_own_filters() const {
  Call own = *this;
  if (shares_filters()) own.kernel = kernel.repeat_interleave(input.size(1) / kernel.size(-2), -2);
  return own;
}

Call Call::with_own_filters(Range channels) const {
  if (channels.count == input.size(1)) return with_own_filters();
  const at::Tensor indices = at::arange(channels.first, channels.first + channels.count,
                                        kernel.options().dtype(at::kLong));
  Call own = *this;
  own.kernel = kernel.index_select(-2, indices.floor_divide(input.size(1) / kernel.size(-2)));
  return own;
}

Call Call::with_channels_as_items() const {
  return {channels_as_items(input),
          kernel.flatten(0, -2),
          channels_as_items(pregate),
          channels_as_items(postgate),
          {},
          mode,
          precision,
          algorithm,
          cu_seqlens};
}

at::Tensor Call::channels_as_items(const at::Tensor& sequence) const {
  if (!sequence.defined()) return sequence;
  const at::Tensor members = sequence.unflatten(1, {kernel.size(-2), -1}).movedim(2, 0);
  return has_filters_for_items() ? members.flatten(1, 2) : members.flatten(0, 1);
}

Range Call::used_taps() const {
  const int64_t length = input.size(2);
  const int64_t middle = mode == Mode::kSame ? (kernel.size(-1) - 1) / 2 : 0;
  const int64_t first = std::max<int64_t>(middle - (length - 1), 0);
  return {first, std::min(kernel.size(-1), middle + length) - first};
}

int64_t Call::taps_ahead() const {
  return mode == Mode::kSame ? (kernel.size(-1) - 1) / 2 - used_taps().first : 0;
}

at::ScalarType Call::working_dtype() const {
  return input.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
}

at::Tensor Call::lines(const at::Tensor& sequence) const {
  return has_filters_for_items() ? sequence.flatten(0, 1).unsqueeze(0) : sequence;
}

at::Tensor Call::gated(const at::Tensor& sequence, const at::Tensor& gate) const {
  return gate.defined() ? sequence.to(working_dtype()).mul(gate) : sequence;
}

int64_t Call::laps() const {
  return mode == Mode::kCircular ? divide_up(kernel.size(-1), input.size(2)) : 1;
}

at::Tensor Call::taps() const {
  const int64_t length = input.size(2);
  at::Tensor taps =
      laps() > 1 ? placed(kernel, 0, laps() * length)
                       .unflatten(-1, {laps(), length})
                       .sum(-2, /*keepdim=*/false, working_dtype())
                 : kernel.narrow(-1, used_taps().first, used_taps().count).to(working_dtype());
  if (skip.defined()) taps = taps.add(placed(skip.unsqueeze(1), taps_ahead(), taps.size(-1)));
  return taps.flatten(0, -2);
}

at::Tensor Call::kernel_gradient(const at::Tensor& grad_taps) const {
  return placed(laps() > 1 ? grad_taps.repeat({1, laps()}) : grad_taps, used_taps().first,
                kernel.size(-1))
      .reshape(kernel.sizes());
}

}  // namespace halfwave::sequences
