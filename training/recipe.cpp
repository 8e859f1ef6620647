#include "training/recipe.h"

#include <array>
#include <cmath>
#include <numbers>
#include <random>

namespace halfwave::training {

Recipe default_recipe(const std::string& model) {
  if (model == "depthwise-large") {
    return {.model = model,
            .epochs = 20,
            .batch_size = 256,
            .learning_rate = 6e-3,
            .weight_decay = 0.1,
            .label_smoothing = 0.1,
            .augment = true};
  }
  if (model == "replk")
    return {.model = model,
            .batch_size = 64,
            .learning_rate = 2e-3,
            .weight_decay = 0.01,
            .autocast = true};
  if (model == "long-conv") {
    return {
        .model = model, .epochs = 5, .batch_size = 128, .learning_rate = 6e-3, .weight_decay = 0.1};
  }
  return {.model = model,
          .epochs = model == "lenet" ? 3 : 1,
          .batch_size = 64,
          .learning_rate = 6e-3,
          .weight_decay = 0.01};
}

models::ConvSettings direct_settings(const Recipe& recipe) {
  return {recipe.autocast ? "bf16" : "fp32", "direct"};
}

double schedule(int64_t step, int64_t steps) {
  constexpr double kRise = 0.15;
  const double done = (static_cast<double>(step) + 0.5) / static_cast<double>(steps);
  if (done < kRise) return done / kRise;
  return (1 + std::cos(std::numbers::pi * (done - kRise) / (1 - kRise))) / 2;
}

uint64_t derive_seed(uint32_t seed, Chance use, int64_t epoch) {
  std::seed_seq sequence{seed, static_cast<uint32_t>(use), static_cast<uint32_t>(epoch)};
  std::array<uint32_t, 2> words{};
  sequence.generate(words.begin(), words.end());
  return uint64_t{words[0]} << 32U | words[1];
}

}  // namespace halfwave::training
