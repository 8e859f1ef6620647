#include "training/noise.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randn.h>
#include <c10/core/GradMode.h>

#include "training/convolve.h"

namespace halfwave::training {
namespace {

at::Tensor add_noise(const at::Tensor& planes, const at::Tensor& level,
                     const at::Generator& generator) {
  const at::DimVector axes = planes.dim() == 3 ? at::DimVector{2} : at::DimVector{2, 3};
  const at::Tensor rms = planes.detach().square().mean(axes, /*keepdim=*/true).sqrt();
  return planes.addcmul(at::randn(planes.sizes(), generator, planes.options()), rms * level);
}

at::Tensor with_noisy_gradient(const at::Tensor& planes, const at::Tensor& level,
                               const at::Generator& generator) {
  // The hook goes on a view, so that it sees this layer's gradient alone and dies with the step.
  at::Tensor view = planes.view_as(planes);
  if (c10::GradMode::is_enabled() && view.requires_grad()) {
    view.register_hook(
        [=](const at::Tensor& gradient) { return add_noise(gradient, level, generator); });
  }
  return view;
}

}  // namespace

at::Tensor noisy_conv(const at::Tensor& input, const at::Tensor& weight,
                      const ConvFuncOptions& options, const at::Tensor& levels,
                      const at::Generator& generator) {
  const at::Tensor watched_input = with_noisy_gradient(input, levels[1], generator);
  const at::Tensor watched_weight = with_noisy_gradient(weight, levels[2], generator);
  return add_noise(conv_of_rank(watched_input, watched_weight, options), levels[0], generator);
}

at::Tensor drop_out(const at::Tensor& features, double rate, const at::Generator& generator) {
  return features * (at::rand(features.sizes(), generator, features.options()) >= rate) /
         (1 - rate);
}

}  // namespace halfwave::training
