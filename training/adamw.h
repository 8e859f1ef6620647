#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <vector>

namespace halfwave::training {

/// AdamW that a CUDA graph can replay, which torch::optim's cannot: all that changes from step to
/// step is in a tensor. It moves the parameters into one buffer, so a step is a dozen kernels.
class AdamW {
 public:
  static constexpr double kMeanDecay = 0.9;
  static constexpr double kSquareDecay = 0.99;
  static constexpr double kEpsilon = 1e-8;

  /// Biases and normalisation scales do not decay.
  AdamW(std::vector<at::Tensor> parameters, double weight_decay);

  /// The learning rate and the two bias corrections of a step, counted from 0.
  static std::array<float, 3> rates(double learning_rate, int64_t step);

  /// Descends the gradient of `loss`. `rates` holds the three values of rates().
  void step(const at::Tensor& loss, const at::Tensor& rates);

  /// The weights and their two moments, not copied.
  [[nodiscard]] std::vector<at::Tensor> state() const { return {weights_, mean_, mean_square_}; }

 private:
  std::vector<at::Tensor> parameters_;
  at::Tensor weights_;
  at::Tensor decay_;
  at::Tensor mean_;
  at::Tensor mean_square_;
};

}  // namespace halfwave::training
