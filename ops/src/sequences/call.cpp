#include "ops/src/sequences/call.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>

#include <algorithm>

#include "kernels/core/arithmetic.h"
#include "ops/src/formats.h"
#include "ops/src/tracking.h"

namespace halfwave::sequences {
namespace {

constexpr std::array<std::string_view, 3> kModeNames{"causal", "circular", "strict"};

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

}  // namespace

Mode parse_mode(std::string_view name) {
  const auto* found = std::ranges::find(kModeNames, name);
  TORCH_CHECK_VALUE(found != kModeNames.end(),
                    "mode must be 'causal', 'circular' or 'strict', but got '", name, "'");
  return static_cast<Mode>(found - kModeNames.begin());
}

std::string_view mode_name(Mode mode) { return kModeNames[static_cast<size_t>(mode)]; }

Call make_call(const at::Tensor& input, const at::Tensor& kernel,
               const LongConvFuncOptions& options) {
  return {input,
          kernel,
          options.pregate(),
          options.postgate(),
          options.skip(),
          parse_mode(options.mode()),
          options.precision(),
          options.algorithm()};
}

void check_kernel(const at::Tensor& kernel) {
  TORCH_CHECK((kernel.dim() == 2 || kernel.dim() == 3) && kernel.sym_size(-1) > 0,
              "kernel must be [channels, taps] or [batch, channels, taps], with at least one tap, "
              "but has sizes ",
              kernel.sym_sizes());
  TORCH_CHECK(kernel.is_floating_point(), "kernel must be real floating point, but is ",
              kernel.scalar_type());
}

at::Tensor with_length(const at::Tensor& values, int64_t length) {
  const int64_t missing = length - values.size(-1);
  return missing > 0 ? at::constant_pad_nd(values, {0, missing}) : values.narrow(-1, 0, length);
}

void Call::check() const {
  check_settings(precision, algorithm);
  TORCH_CHECK(input.dim() == 3, "input must be [batch, channels, length], but has sizes ",
              input.sym_sizes());
  format_of(input);
  check_kernel(kernel);
  TORCH_CHECK(kernel.sym_size(-2) == input.sym_size(1), "kernel must have input's ",
              input.sym_size(1), " channels, but has sizes ", kernel.sym_sizes());
  TORCH_CHECK(kernel.dim() == 2 || kernel.sym_size(0) == input.sym_size(0),
              "a kernel for each item must have input's batch of ", input.sym_size(0),
              ", but has sizes ", kernel.sym_sizes());
  check_coefficients("kernel", kernel, input);
  if (pregate.defined()) check_like_input("pregate", pregate);
  if (postgate.defined()) check_like_input("postgate", postgate);
  if (!skip.defined()) return;
  TORCH_CHECK(skip.dim() == 1 && skip.sym_size(0) == input.sym_size(1), "skip must have sizes [",
              input.sym_size(1), "], but has ", skip.sym_sizes());
  check_coefficients("skip", skip, input);
}

void Call::check_like_input(const char* name, const at::Tensor& sequence) const {
  TORCH_CHECK(sequence.sym_sizes() == input.sym_sizes(), name, " must have input's sizes ",
              input.sym_sizes(), ", but has ", sequence.sym_sizes());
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

at::ScalarType Call::working_dtype() const {
  return input.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
}

at::Tensor Call::lines(const at::Tensor& sequence) const {
  return kernel.dim() == 2 ? sequence : sequence.flatten(0, 1).unsqueeze(0);
}

at::Tensor Call::gated(const at::Tensor& sequence, const at::Tensor& gate) const {
  return gate.defined() ? sequence.to(working_dtype()).mul(gate) : sequence;
}

int64_t Call::laps() const {
  return mode == Mode::kCircular ? divide_up(kernel.size(-1), input.size(2)) : 1;
}

at::Tensor Call::taps() const {
  const int64_t length = input.size(2);
  at::Tensor taps = laps() > 1 ? with_length(kernel, laps() * length)
                                     .unflatten(-1, {laps(), length})
                                     .sum(-2, /*keepdim=*/false, working_dtype())
                               : kernel.slice(-1, 0, length).to(working_dtype());
  if (skip.defined()) taps = taps.add(with_length(skip.unsqueeze(1), taps.size(-1)));
  return taps.flatten(0, -2);
}

at::Tensor Call::kernel_gradient(const at::Tensor& grad_taps) const {
  return with_length(laps() > 1 ? grad_taps.repeat({1, laps()}) : grad_taps, kernel.size(-1))
      .reshape(kernel.sizes());
}

}  // namespace halfwave::sequences
