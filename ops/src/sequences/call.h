// A call of long_conv: its checks, the shapes of its results, and its operands in normal form.
#pragma once

#include <ATen/core/Tensor.h>
#include <halfwave/sequences.h>

#include <array>
#include <cstdint>
#include <string_view>

#include "kernels/core/planning/chunks.h"

namespace halfwave::sequences {

enum class Mode : std::uint8_t { kCausal, kCircular, kStrict, kSame };

// Throws c10::ValueError for a name that it does not know.
Mode parse_mode(std::string_view name);
std::string_view mode_name(Mode mode);

enum Operand : std::uint8_t { kInput, kKernel, kPregate, kPostgate, kSkip, kOperandCount };
template <class Value>
using PerOperand = std::array<Value, kOperandCount>;

// The gates, `skip` and `cu_seqlens` may be undefined.
struct Call {
  at::Tensor input;
  at::Tensor kernel;
  at::Tensor pregate{};
  at::Tensor postgate{};
  at::Tensor skip{};
  Mode mode = Mode::kCausal;
  std::string_view precision = "auto";
  std::string_view algorithm = "auto";
  at::Tensor cu_seqlens{};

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

  // It reads `cu_seqlens` if that takes no wait.
  void check_offsets() const;

  [[nodiscard]] bool shares_filters() const { return kernel.size(-2) < input.size(1); }
  [[nodiscard]] bool has_filters_for_items() const {
    return kernel.dim() == 3 && kernel.size(0) > 1;
  }
  // The same call, with each shared filter repeated for its channels.
  [[nodiscard]] Call with_own_filters() const;
  // The same, with the filters of only some channels.
  [[nodiscard]] Call with_own_filters(Range channels) const;
  // One with the same kernel's gradient, in which the channels that share a filter are items.
  [[nodiscard]] Call with_channels_as_items() const;
  [[nodiscard]] at::Tensor channels_as_items(const at::Tensor& sequence) const;

  // The rest is for a call in which each channel has its own filter.

  // The taps that meet the input, unless they wrap round, and how many of them meet later samples.
  [[nodiscard]] Range used_taps() const;
  [[nodiscard]] int64_t taps_ahead() const;
  // Of all that is computed between the operands and the result: fp32, or fp64 for doubles.
  [[nodiscard]] at::ScalarType working_dtype() const;
  // [items, filters, length]. Items with kernels of their own become the channels of one item.
  [[nodiscard]] at::Tensor lines(const at::Tensor& sequence) const;
  // The product in the working dtype; or, with no gate, the sequence as it is.
  [[nodiscard]] at::Tensor gated(const at::Tensor& sequence, const at::Tensor& gate) const;
  // [filters, taps] in the working dtype: the kernel, cut or wrapped, with skip added to the tap
  // that meets the present sample.
  [[nodiscard]] at::Tensor taps() const;
  // The kernel's gradient, from that of `taps()`.
  [[nodiscard]] at::Tensor kernel_gradient(const at::Tensor& grad_taps) const;
  // How many times the kernel goes round the sequence.
  [[nodiscard]] int64_t laps() const;
};

// It has views of the strings in `options`, and its gates are broadcast.
Call make_call(const at::Tensor& input, const at::Tensor& kernel,
               const LongConvFuncOptions& options);

void check_kernel(const at::Tensor& kernel);

// Rounds the lines, times the gate if there is one, into `result`.
void write_gated(at::Tensor result, const at::Tensor& lines, const at::Tensor& gate);

}  // namespace halfwave::sequences
