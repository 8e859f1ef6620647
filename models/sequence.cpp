// An image read as one sequence, row after row. Only the long convolutions mix its steps.
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/pooling.h>

#include <cmath>

#include "models/network.h"

namespace halfwave::models {
namespace {

/// Makes a signal and two gates from each step, convolves along the sequence, and mixes channels.
struct GatedBlockImpl : torch::nn::Module {
  GatedBlockImpl(int64_t channels, int64_t length, const ConvSettings& settings)
      : before(torch::nn::BatchNorm1d(channels), torch::nn::Conv1d(channels, 3 * channels, 1)),
        convolution(channels, length, settings),
        after(torch::nn::BatchNorm1d(channels), torch::nn::GELU(),
              torch::nn::Conv1d(torch::nn::Conv1dOptions(channels, channels, 1).bias(false))) {
    // The gates start open.
    before[1]->named_parameters()["bias"].detach().slice(0, channels).fill_(1);
    register_module("before", before);
    register_module("convolution", convolution);
    register_module("after", after);
  }

  at::Tensor forward(const at::Tensor& input) {
    const std::vector<at::Tensor> parts = before->forward(input).chunk(3, 1);
    return input + after->forward(convolution(parts[0], parts[1], parts[2]));
  }

  torch::nn::Sequential before;
  LongConvolution convolution;
  torch::nn::Sequential after;
};
TORCH_MODULE(GatedBlock);

}  // namespace

LongConvolutionImpl::LongConvolutionImpl(int64_t channels, int64_t taps, ConvSettings settings)
    : settings(std::move(settings)) {
  check_settings(this->settings.precision, this->settings.algorithm);
  // The channels' memories run from a few steps to the whole sequence.
  const at::Tensor memories =
      at::logspace(2, std::log2(static_cast<double>(taps)), channels, 2).unsqueeze(1);
  const at::Tensor decay = (-at::arange(taps) / memories).exp();
  // Small weights under a large envelope change quickly at the other layers' learning rate.
  constexpr double kWeightSize = 0.1;
  envelope = register_buffer("envelope", decay / (kWeightSize * decay.norm(2, 1, true)));
  weight = register_parameter("weight", kWeightSize * at::randn({channels, taps}));
}

at::Tensor LongConvolutionImpl::forward(const at::Tensor& input, const at::Tensor& pregate,
                                        const at::Tensor& postgate) {
  return convolve(input, weight * envelope,
                  LongConvFuncOptions()
                      .pregate(pregate)
                      .postgate(postgate)
                      .precision(settings.precision)
                      .algorithm(settings.algorithm));
}

Network long_conv_small(const Task& task, const ConvSettings& settings) {
  constexpr int64_t kWidth = 64;
  constexpr int64_t kBlocks = 4;
  torch::nn::Sequential body(torch::nn::Flatten(torch::nn::FlattenOptions().start_dim(2)),
                             torch::nn::Conv1d(task.channels, kWidth, 1), torch::nn::GELU());
  for (int64_t block = 0; block < kBlocks; ++block) {
    body->push_back(GatedBlock(kWidth, task.height * task.width, settings));
  }
  body->push_back(torch::nn::BatchNorm1d(kWidth));
  body->push_back(torch::nn::GELU());
  body->push_back(torch::nn::AdaptiveAvgPool1d(1));
  body->push_back(torch::nn::Flatten());
  return Network(body, kWidth, task.classes);
}

}  // namespace halfwave::models
