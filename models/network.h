// The image classifiers: a body of convolutions, then one linear layer.
#pragma once

#include <halfwave/nn.h>
#include <halfwave/sequences.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>

#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "models/spec.h"

namespace halfwave::models {

/// A Halfwave layer whose function can be replaced, to watch it or to disturb it.
struct ConvolutionImpl : nn::Conv2dImpl {
  ConvolutionImpl(nn::Conv2dOptions shape, const ConvSettings& settings)
      : nn::Conv2dImpl(shape.precision(settings.precision).algorithm(settings.algorithm)) {}

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): torch's forward is not virtual.
  at::Tensor forward(const at::Tensor& input) {
    return convolve(input, weight, function_options());
  }

  std::function<at::Tensor(const at::Tensor&, const at::Tensor&, const ConvFuncOptions&)> convolve =
      conv2d;
};
TORCH_MODULE(Convolution);

/// A gated, causal long_conv with a learnt kernel. Its function can be replaced too.
struct LongConvolutionImpl : torch::nn::Module {
  LongConvolutionImpl(int64_t channels, int64_t taps, ConvSettings settings);

  at::Tensor forward(const at::Tensor& input, const at::Tensor& pregate,
                     const at::Tensor& postgate);

  ConvSettings settings;
  at::Tensor weight;
  at::Tensor envelope;  ///< The kernel is `weight` times this fixed decay.
  std::function<at::Tensor(const at::Tensor&, const at::Tensor&, const LongConvFuncOptions&)>
      convolve = long_conv;
};
TORCH_MODULE(LongConvolution);

struct NetworkImpl : torch::nn::Module {
  NetworkImpl(torch::nn::Sequential layers, int64_t features, int64_t classes)
      : body(register_module("body", std::move(layers))),
        classifier(register_module("classifier", torch::nn::Linear(features, classes))) {}

  /// [batch, channels, height, width] to logits.
  at::Tensor forward(const at::Tensor& images) { return classifier(body->forward(images)); }

  /// The Halfwave layers of one kind, in the order in which they run.
  template <class Layer = ConvolutionImpl>
  [[nodiscard]] std::vector<std::shared_ptr<Layer>> convolutions() const {
    std::vector<std::shared_ptr<Layer>> found;
    for (const auto& module : body->modules()) {
      if (auto layer = std::dynamic_pointer_cast<Layer>(module)) found.push_back(layer);
    }
    return found;
  }

  torch::nn::Sequential body;
  torch::nn::Linear classifier;
  int64_t gpu_test_batch = 1000;  ///< Images that fit any card at once, with no gradients.
};
TORCH_MODULE(Network);

/// Two dense 5x5 layers, both Halfwave's, and three linear ones.
Network lenet(const Task& task, const ConvSettings& settings);

/// One 13x13 and one 7x7 depthwise layer, with no path around either, and a hidden linear layer.
Network depthwise_small(const Task& task, const ConvSettings& settings);

/// Five residual blocks around 13x13 and 7x7 depthwise layers.
Network depthwise_large(const Task& task, const ConvSettings& settings);

/// Three residual blocks around the 31x31 layer of RepLKNet-31B's first stage, at its own size.
Network replk(const Task& task, const ConvSettings& settings);

/// Four residual blocks around gated causal convolutions as long as the image has pixels.
Network long_conv_small(const Task& task, const ConvSettings& settings);

/// Builds one of model_names() on the CPU. Its weights depend on the seed and not on the settings,
/// even when threads call this together. It reseeds torch's default CPU generator.
Network make_network(std::string_view name, const Task& task, const ConvSettings& settings,
                     uint64_t seed);

}  // namespace halfwave::models
