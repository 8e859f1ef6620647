// The operators long_conv and long_conv_backward, in terms of a Call.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>

#include "ops/src/conv/settings.h"
#include "ops/src/sequences/call.h"

namespace halfwave::sequences {

// Gives a kernel that takes a Call the flat signature of its schema.
template <auto Kernel>
struct FlatCall;

template <class Result, class... Extra, Result (*Kernel)(const Call&, Extra...)>
struct FlatCall<Kernel> {
  static Result call(const at::Tensor& input, const at::Tensor& kernel,
                     const OptionalTensor& pregate, const OptionalTensor& postgate,
                     const OptionalTensor& skip, std::string_view mode, std::string_view precision,
                     std::string_view algorithm, const OptionalTensor& cu_seqlens, Extra... extra) {
    const at::Tensor none;
    return Kernel(
        {input, kernel, pregate.value_or(none), postgate.value_or(none), skip.value_or(none),
         parse_mode(mode), precision, algorithm, cu_seqlens.value_or(none)},
        extra...);
  }
};

// How the schema of each such kernel begins. Next comes `cu_seqlens`.
inline constexpr const char* kCallSchema =
    "(Tensor input, Tensor kernel, Tensor? pregate, Tensor? postgate, Tensor? skip, str mode, "
    "str precision, str algorithm";

using OperandGradients = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

// These go through the dispatcher, so autocast, autograd and tracing see them.
at::Tensor dispatch_long_conv(const Call& call);
OperandGradients dispatch_long_conv_backward(const Call& call, const at::Tensor& grad_output,
                                             PerOperand<bool> wanted);

// The operators' kernels, below autograd and autocast.
at::Tensor forward(const Call& call);
OperandGradients backward(const Call& call, const at::Tensor& grad_output, PerOperand<bool> wanted);

// The rest takes calls that are checked and not empty, with a filter for each channel. It writes to
// tensors from `empty_result`, and gradients that are not wanted are undefined.

// On the line kernels, which apply the gates as they read and write. The two passes do nothing and
// return false if another engine is planned.
bool runs_in_one_pass(const Call& call);
bool forward_in_one_pass(const Call& call, const at::Tensor& output);
bool backward_in_one_pass(const Call& call, const at::Tensor& grad_output,
                          const PerOperand<at::Tensor>& gradients);

// On any engine of the convolution operator.
void composed_forward(const Call& call, at::Tensor& output);
void composed_backward(const Call& call, const at::Tensor& grad_output,
                       const PerOperand<at::Tensor>& gradients);

}  // namespace halfwave::sequences
