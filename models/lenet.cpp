#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/pooling.h>

#include "models/network.h"

namespace halfwave::models {

Network lenet(const Task& task, const ConvSettings& settings) {
  constexpr int64_t kFeatures = 84;
  torch::nn::Sequential body;
  int64_t channels = task.channels;
  for (const int64_t width : {6, 16}) {
    body->push_back(Convolution(nn::Conv2dOptions(channels, width, 5).padding(2), settings));
    body->push_back(torch::nn::ReLU());
    body->push_back(torch::nn::MaxPool2d(2));
    channels = width;
  }
  body->push_back(torch::nn::Flatten());
  body->push_back(torch::nn::Linear(channels * (task.height / 4) * (task.width / 4), 120));
  body->push_back(torch::nn::ReLU());
  body->push_back(torch::nn::Linear(120, kFeatures));
  body->push_back(torch::nn::ReLU());
  return Network(body, kFeatures, task.classes);
}

}  // namespace halfwave::models
