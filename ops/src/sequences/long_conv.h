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
                     std::string_view algorithm, Extra... extra) {
    const at::Tensor none;
    return Kernel({input, kernel, pregate.value_or(none), postgate.value_or(none),
                   skip.value_or(none), parse_mode(mode), precision, algorithm},
                  extra...);
  }
};

// How the schema of each such kernel begins.
inline constexpr const char* kCallSchema =
    "(Tensor input, Tensor kernel, Tensor? pregate, Tensor? postgate, Tensor? skip, str mode, "
    "str precision, str algorithm";

using OperandGradients = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

// These go through the dispatcher, so autocast, autograd and tracing see them.
at::Tensor dispatch_long_conv(const Call& call);
OperandGradients dispatch_long_conv_backward(const Call& call, const at::Tensor& grad_output,
                                             PerOperand<bool> wanted);

// long_conv on the line kernels, which apply the gates as they read and write. Calls here are
// checked and not empty. The two passes do nothing and return false if another engine is planned.
bool runs_in_one_pass(const Call& call);

// They write to tensors from `empty_result`. Gradients that are not wanted are undefined.
bool forward_in_one_pass(const Call& call, const at::Tensor& output);
bool backward_in_one_pass(const Call& call, const at::Tensor& grad_output,
                          const PerOperand<at::Tensor>& gradients);

// Writes to a tensor from `empty_result`.
void composed_forward(const Call& call, at::Tensor& output);

// The wanted gradients, in the working dtype and any layout. Autograd sees every step, so this also
// gives the higher derivatives.
PerOperand<at::Tensor> composed_backward(const Call& call, const at::Tensor& grad_output,
                                         PerOperand<bool> wanted);

// How a stream cuts up its signal and its filter.
struct Partitioning {
  explicit Partitioning(int64_t taps);

  int64_t size;   // Of a block of samples.
  int64_t count;  // Of the past blocks that reach into the present one.
};

}  // namespace halfwave::sequences
