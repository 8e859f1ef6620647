// Causal convolution of a signal that arrives in chunks.
#pragma once

#include <halfwave/sequences.h>
#include <torch/nn/cloneable.h>
#include <torch/nn/pimpl.h>

#include <tuple>

namespace halfwave::nn {

/// Gives long_conv's causal result chunk by chunk, with no added latency. It is for inference.
class StreamingConv1dImpl : public torch::nn::Cloneable<StreamingConv1dImpl> {
 public:
  /// `taps` is as for long_conv.
  explicit StreamingConv1dImpl(const at::Tensor& taps) : kernel(taps.detach()) {
    streaming::check_kernel(kernel);
    register_buffer("kernel", kernel);
  }

  /// Starts a new stream.
  void reset() override {
    state_.clear();
    // clone() empties the copy's buffers, and counts on reset() to make new ones.
    if (buffers().empty()) kernel = register_buffer("kernel", kernel.clone());
  }

  /// [batch, channels, any length] to the outputs for those same samples.
  at::Tensor forward(const at::Tensor& chunk) {
    at::Tensor output;
    std::tie(output, state_) = streaming::step(chunk, kernel, state_);
    return output;
  }

  /// Reorders or repeats the items, as for a beam search: item i goes on from item `indices[i]`.
  void select(const at::Tensor& indices) { state_ = streaming::select(state_, indices); }

  /// It also starts a new stream.
  void load(torch::serialize::InputArchive& archive) override {
    Module::load(archive);
    state_.clear();
  }

  /// A ceiling on the error of a whole stream of `signal`, however it is cut into chunks.
  [[nodiscard]] ErrorNorms error_bound(const at::Tensor& signal) const {
    return {streaming::error_bound(signal, kernel), {}, {}};
  }

  void pretty_print(std::ostream& stream) const override {
    stream << "halfwave::nn::StreamingConv1d(kernel=" << kernel.sizes() << ")";
  }

  /// A stream reads it once, at its first chunk.
  at::Tensor kernel;

 private:
  streaming::State state_;
};
TORCH_MODULE(StreamingConv1d);

}  // namespace halfwave::nn
