// The commands `halfwave train` and `halfwave compare`. No torch header.
#pragma once

#include <cstdint>
#include <filesystem>
#include <ostream>
#include <string>

#include "models/spec.h"
#include "training/recipe.h"

namespace halfwave::training {

struct TrainOptions {
  std::filesystem::path data;
  std::string device = "auto";
  Recipe recipe;
  uint32_t seed = 0;
  bool progress = true;
};

/// Trains one network, and prints each epoch and the result.
void train(const TrainOptions& options, const models::ConvSettings& settings, std::ostream& out);

/// Trains with direct fp32 and with FFT fp32, fp16 and bf16, and prints one table.
void compare(const TrainOptions& options, std::ostream& out);

}  // namespace halfwave::training
