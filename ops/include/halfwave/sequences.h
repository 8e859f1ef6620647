// Long convolutions of sequences: y[t] = sum over j of k[j] x[t - j]. See docs/guide/sequences.md.
// This header is quick to compile; the streaming module is in streaming.h.
#pragma once

#include <ATen/core/Tensor.h>
#include <halfwave/functional.h>
#include <torch/arg.h>

#include <string>
#include <tuple>
#include <vector>

namespace halfwave {

/// Options of long_conv and long_conv_error_bound.
struct LongConvFuncOptions {
  /// "causal", "circular", "same", or "strict", which is causal to the bit at any precision.
  TORCH_ARG(std::string, mode) = "causal";
  /// The gates have the input's dtype, and broadcast to its sizes.
  TORCH_ARG(at::Tensor, pregate);
  TORCH_ARG(at::Tensor, postgate);
  /// [channels]
  TORCH_ARG(at::Tensor, skip);
  /// Where each of the sequences that are packed along the length starts, and the last one ends.
  TORCH_ARG(at::Tensor, cu_seqlens);
  TORCH_ARG(std::string, precision) = "auto";
  TORCH_ARG(std::string, algorithm) = "auto";
};

/// postgate * (conv(pregate * input, kernel) + skip * pregate * input).
///
/// `input` is [batch, channels, length], and `kernel` is [channels or groups, taps], with an
/// optional batch axis. `kernel` and `skip` may be fp32 beside a 16-bit input.
at::Tensor long_conv(const at::Tensor& input, const at::Tensor& kernel,
                     const LongConvFuncOptions& options = {});

/// Each is undefined without its operand, or without a `grad_output`.
struct LongConvErrorNorms : ErrorNorms {
  at::Tensor grad_pregate{};   ///< [batch, channels]
  at::Tensor grad_postgate{};  ///< [batch, channels]
  at::Tensor grad_skip{};      ///< [channels]
};

/// A ceiling on the error of that call against exact arithmetic. `grad_weight` is the kernel's, and
/// has its sizes without the taps.
LongConvErrorNorms long_conv_error_bound(const at::Tensor& input, const at::Tensor& kernel,
                                         const LongConvFuncOptions& options = {},
                                         const at::Tensor& grad_output = {});

/// What nn::StreamingConv1d is made of.
namespace streaming {

/// The taps and the signal's past. It is empty before the first chunk.
using State = std::vector<at::Tensor>;

/// Throws unless a stream can have this kernel.
void check_kernel(const at::Tensor& kernel);

/// The output for the next chunk, and the state after it. Other steps may go on from `state` too.
std::tuple<at::Tensor, State> step(const at::Tensor& chunk, const at::Tensor& kernel,
                                   at::TensorList state);

/// A state whose item i goes on from the given one's item `indices[i]`.
State select(at::TensorList state, const at::Tensor& indices);

/// [batch, channels]: a ceiling on the L2 error of a whole stream, however `signal` is cut up.
at::Tensor error_bound(const at::Tensor& signal, const at::Tensor& kernel);

}  // namespace streaming
}  // namespace halfwave
