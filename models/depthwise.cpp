// Only the depthwise layers are Halfwave's: torch's own convolution is the faster for the small
// dense layers between them.
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/pooling.h>
#include <torch/nn/modules/upsampling.h>

#include "models/network.h"

namespace halfwave::models {
namespace {

using torch::nn::Sequential;

void add_dense(Sequential& layers, int64_t in, int64_t out, int64_t kernel, int64_t stride = 1) {
  layers->push_back(torch::nn::Conv2d(torch::nn::Conv2dOptions(in, out, kernel)
                                          .stride(stride)
                                          .padding((kernel - 1) / 2)
                                          .bias(false)));
  layers->push_back(torch::nn::BatchNorm2d(out));
}

void add_depthwise(Sequential& layers, int64_t channels, int64_t kernel,
                   const ConvSettings& settings) {
  layers->push_back(Convolution(
      nn::Conv2dOptions(channels, channels, kernel).groups(channels).padding("same").bias(false),
      settings));
  layers->push_back(torch::nn::BatchNorm2d(channels));
}

/// Mixes positions with a depthwise layer, then channels with two 1x1 layers.
struct ResidualBlockImpl : torch::nn::Module {
  ResidualBlockImpl(int64_t channels, int64_t kernel, const ConvSettings& settings) {
    add_depthwise(branch, channels, kernel, settings);
    branch->push_back(torch::nn::Conv2d(channels, 2 * channels, 1));
    branch->push_back(torch::nn::GELU());
    add_dense(branch, 2 * channels, channels, 1);
    // A block that starts near the identity trains faster.
    branch[branch->size() - 1]->named_parameters()["weight"].detach().fill_(0.25);
    register_module("branch", branch);
  }

  at::Tensor forward(const at::Tensor& input) { return input + branch->forward(input); }

  Sequential branch;
};
TORCH_MODULE(ResidualBlock);

}  // namespace

Network depthwise_small(const Task& task, const ConvSettings& settings) {
  constexpr int64_t kFeatures = 256;
  const auto reduced = [](int64_t side) { return (side + 1) / 4; };
  Sequential body;
  add_dense(body, task.channels, 16, 3, 2);
  body->push_back(torch::nn::ReLU());
  add_depthwise(body, 16, 13, settings);
  body->push_back(torch::nn::ReLU());
  add_dense(body, 16, 32, 2, 2);
  body->push_back(torch::nn::ReLU());
  add_depthwise(body, 32, 7, settings);
  body->push_back(torch::nn::ReLU());
  body->push_back(torch::nn::Flatten());
  body->push_back(torch::nn::Linear(32 * reduced(task.height) * reduced(task.width), kFeatures));
  body->push_back(torch::nn::BatchNorm1d(kFeatures));
  body->push_back(torch::nn::ReLU());
  return Network(body, kFeatures, task.classes);
}

Network depthwise_large(const Task& task, const ConvSettings& settings) {
  struct Stage {
    int64_t width, kernel, blocks;
  };
  Sequential body;
  int64_t channels = 32;
  add_dense(body, task.channels, channels, 3);
  body->push_back(torch::nn::GELU());
  for (const Stage& stage : {Stage{64, 13, 2}, Stage{128, 7, 3}}) {
    add_dense(body, channels, stage.width, 3);
    body->push_back(torch::nn::MaxPool2d(2));
    body->push_back(torch::nn::GELU());
    channels = stage.width;
    for (int64_t block = 0; block < stage.blocks; ++block) {
      body->push_back(ResidualBlock(channels, stage.kernel, settings));
    }
  }
  add_dense(body, channels, 2 * channels, 1);
  body->push_back(torch::nn::GELU());
  body->push_back(torch::nn::AdaptiveAvgPool2d(1));
  body->push_back(torch::nn::Flatten());
  return Network(body, 2 * channels, task.classes);
}

Network replk(const Task& task, const ConvSettings& settings) {
  constexpr int64_t kSide = 56;  // What RepLKNet's stem leaves of 224 pixels.
  constexpr int64_t kWidth = 128;
  constexpr int64_t kPooledSide = 7;
  Sequential body;
  body->push_back(torch::nn::Upsample(torch::nn::UpsampleOptions()
                                          .size(std::vector{kSide, kSide})
                                          .mode(torch::kBilinear)
                                          .align_corners(false)));
  add_dense(body, task.channels, kWidth, 5);
  body->push_back(torch::nn::GELU());
  for (int block = 0; block < 3; ++block) body->push_back(ResidualBlock(kWidth, 31, settings));
  body->push_back(torch::nn::AvgPool2d(kSide / kPooledSide / 2));
  add_dense(body, kWidth, kWidth / 2, 2, 2);
  body->push_back(torch::nn::GELU());
  body->push_back(torch::nn::Flatten());
  Network network(body, kWidth / 2 * kPooledSide * kPooledSide, task.classes);
  network->gpu_test_batch = 250;
  return network;
}

}  // namespace halfwave::models
