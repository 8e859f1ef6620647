// A call of long_conv: its checks, the shapes of its results, and its operands in normal form.
#pragma once

#include <ATen/core/Tensor.h>
#include <halfwave/sequences.h>

#include <array>
#include <cstdint>
#include <string_view>

namespace halfwave::sequences {

enum class Mode : std::uint8_t { kCausal, kCircular, kStrict };

// Throws c10::ValueError for a name that it does not know.
Mode parse_mode(std::string_view name);
std::string_view mode_name(Mode mode);

enum Operand : std::uint8_t { kInput, kKernel, kPregate, kPostgate, kSkip, kOperandCount };
template <class Value>
using PerOperand = std::array<Value, kOperandCount>;

// The gates and `skip` may be undefined.
struct Call {
  at::Tensor input;
  at::Tensor kernel;
  at::Tensor pregate{};
  at::Tensor postgate{};
  at::Tensor skip{};
  Mode mode = Mode::kCausal;
  std::string_view precision = "auto";
  std::string_view algorithm = "auto";

  [[nodiscard]] PerOperand<at::Tensor> operands() const {
    return {input, kernel, pregate, postgate, skip};
  }

  // These four take symbolic sizes.

  void check() const;
  void check_like_input(const char* name, const at::Tensor& sequence) const;
  // The call that autocast makes of this one. An fp32 kernel or skip stays as it is.
  [[nodiscard]] Call autocast() const;
  // Uninitialised. The output and the gradients of input and gates are transposed if the input is.
  [[nodiscard]] at::Tensor empty_result(Operand like = kInput) const;

  // The rest is for a checked call that is not empty.

  // Of all that is computed between the operands and the result: fp32, or fp64 for doubles.
  [[nodiscard]] at::ScalarType working_dtype() const;
  // [items, filters, length]. Items with kernels of their own become the channels of one item.
  [[nodiscard]] at::Tensor lines(const at::Tensor& sequence) const;
  // The product in the working dtype; or, with no gate, the sequence as it is.
  [[nodiscard]] at::Tensor gated(const at::Tensor& sequence, const at::Tensor& gate) const;
  // [filters, at most length] in the working dtype: the kernel, cut or wrapped, with skip added to
  // its first tap.
  [[nodiscard]] at::Tensor taps() const;
  // The kernel's gradient, from that of `taps()`.
  [[nodiscard]] at::Tensor kernel_gradient(const at::Tensor& grad_taps) const;
  // How many times the kernel goes round the sequence.
  [[nodiscard]] int64_t laps() const;
};

// It has views of the strings in `options`.
Call make_call(const at::Tensor& input, const at::Tensor& kernel,
               const LongConvFuncOptions& options);

void check_kernel(const at::Tensor& kernel);

// The last axis, cut or filled with zeros to `length`.
at::Tensor with_length(const at::Tensor& values, int64_t length);

}  // namespace halfwave::sequences
