// The operators long_conv and long_conv_backward, in terms of a Call.
#pragma once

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

inline OptionalTensor if_given(const at::Tensor& tensor) {
  return tensor.defined() ? OptionalTensor(tensor) : std::nullopt;
}

using OperandGradients = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

// These go through the dispatcher, so autocast, autograd and tracing see them.
at::Tensor dispatch_long_conv(const Call& call);
OperandGradients dispatch_long_conv_backward(const Call& call, const at::Tensor& grad_output,
                                             PerOperand<bool> wanted);

}  // namespace halfwave::sequences
