#include "training/adamw.h"

#include <ATen/ops/flatten_dense_tensors.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <cmath>
#include <utility>

namespace halfwave::training {

AdamW::AdamW(std::vector<at::Tensor> parameters, double weight_decay)
    : parameters_(std::move(parameters)) {
  const c10::NoGradGuard no_grad;
  weights_ = at::flatten_dense_tensors(parameters_).detach();
  decay_ = at::zeros_like(weights_);
  mean_ = at::zeros_like(weights_);
  mean_square_ = at::zeros_like(weights_);
  int64_t start = 0;
  for (const at::Tensor& parameter : parameters_) {
    parameter.set_data(weights_.narrow(0, start, parameter.numel()).view(parameter.sizes()));
    if (parameter.dim() > 1) decay_.narrow(0, start, parameter.numel()).fill_(weight_decay);
    start += parameter.numel();
  }
}

std::array<float, 3> AdamW::rates(double learning_rate, int64_t step) {
  return {static_cast<float>(learning_rate),
          static_cast<float>(1 / (1 - std::pow(kMeanDecay, step + 1))),
          static_cast<float>(1 / (1 - std::pow(kSquareDecay, step + 1)))};
}

void AdamW::step(const at::Tensor& loss, const at::Tensor& rates) {
  const at::Tensor gradient = at::flatten_dense_tensors(torch::autograd::grad({loss}, parameters_));
  mean_.lerp_(gradient, 1 - kMeanDecay);
  mean_square_.mul_(kSquareDecay).addcmul_(gradient, gradient, 1 - kSquareDecay);
  const at::Tensor spread = mean_square_.mul(rates[2]).sqrt_().add_(kEpsilon);
  const at::Tensor direction = mean_.mul(rates[1]).div_(spread).addcmul_(decay_, weights_);
  weights_.addcmul_(direction, rates[0], -1);
}

}  // namespace halfwave::training
