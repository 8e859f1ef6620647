#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <halfwave/sequences.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "training/batches.h"
#include "training/recipe.h"
#include "training/scoring.h"

namespace halfwave::models {
struct NetworkImpl;
}

namespace halfwave::training {

enum class Arithmetic { kAsTrained, kFp32 };

/// A network under a treatment.
class TreatedModel {
 public:
  TreatedModel(const std::string& model, const models::Task& task, Treatment treatment,
               uint32_t seed, at::Device device);
  TreatedModel(const TreatedModel&) = delete;
  TreatedModel& operator=(const TreatedModel&) = delete;
  ~TreatedModel();

  /// fp32 logits in training mode, for images in bytes.
  at::Tensor forward(const at::Tensor& images);

  /// Replaces batch normalisation's running statistics with their means over these batches.
  void refit_statistics(const std::vector<at::Tensor>& batches);

  Scores evaluate(const Examples& examples, Arithmetic arithmetic);

  /// The errors of the treated layers, on the operands of a training step on this batch. Like
  /// match_noise, it leaves the network as it was.
  std::vector<LayerError> convolution_errors(const Examples& batch);

  /// Sizes each layer's noise to the errors that the treatment's noise format has there now.
  void match_noise(const Examples& batch);
  /// The sizes in use, for each layer. Empty if the treatment has no noise.
  [[nodiscard]] std::vector<NoiseLevels> noise_levels() const;

  /// Noise and dropout draw from this alone.
  [[nodiscard]] at::Generator generator() const { return generator_; }
  [[nodiscard]] std::vector<at::Tensor> parameters() const;
  [[nodiscard]] std::vector<at::Tensor> running_statistics() const;

 private:
  enum class Mode { kTreated, kFp32, kSampling };

  at::Tensor run(const at::Tensor& images, Mode mode);
  at::Tensor convolve(int64_t layer, const at::Tensor& input, const at::Tensor& weight,
                      const ConvFuncOptions& options);
  at::Tensor convolve(int64_t layer, const at::Tensor& input, const at::Tensor& kernel,
                      const LongConvFuncOptions& options);
  std::vector<LayerSample> sample_layers(const Examples& batch);

  Treatment treatment_;
  std::shared_ptr<models::NetworkImpl> network_;
  at::Generator generator_;
  at::Tensor noise_levels_;  ///< [layer, 3]: of the output, grad_input and grad_weight
  Mode mode_ = Mode::kTreated;
  std::vector<LayerSample> samples_;
  std::vector<at::Tensor> sampled_outputs_;
};

}  // namespace halfwave::training
