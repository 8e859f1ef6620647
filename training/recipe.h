// How a model is trained. No torch header.
#pragma once

#include <cstdint>
#include <string>

#include "models/spec.h"

namespace halfwave::training {

struct Recipe {
  std::string model;
  int64_t epochs = 1;
  int64_t batch_size = 128;
  double learning_rate = 0;  ///< At its peak.
  double weight_decay = 0;
  double label_smoothing = 0;
  bool augment = false;   ///< Mirror half of the images, and shift each by up to two pixels.
  bool autocast = false;  ///< `train` and `compare` run the network under bf16 autocast.
};

/// All that differs between runs that are compared.
struct Treatment {
  models::ConvSettings convolution{"fp32", "direct"};
  bool autocast = false;       ///< Run the whole network under bf16 autocast.
  std::string noise_format{};  ///< Add Gaussian noise as large as this precision's error.
  double dropout = 0;          ///< Before the classifier.
};

Recipe default_recipe(const std::string& model);

/// torch's own convolution, in the precision of the recipe's tensors.
models::ConvSettings direct_settings(const Recipe& recipe);

/// The share of the peak learning rate at a step: a linear rise, then half a cosine down to zero.
double schedule(int64_t step, int64_t steps);

/// Each use of chance has its own sequence, so that no treatment shifts another's draws.
enum class Chance : uint32_t { kWeights, kOrder, kNoise, kSubset, kLabels, kCorruption };

uint64_t derive_seed(uint32_t seed, Chance use, int64_t epoch = 0);

}  // namespace halfwave::training
