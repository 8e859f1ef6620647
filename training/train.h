// The commands `halfwave train` and `halfwave compare`. No torch header.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <ostream>
#include <string>

#include "models/spec.h"
#include "training/recipe.h"

namespace halfwave::training {

struct TrainOptions {
  std::filesystem::path data;
  std::string device = "auto";
  Recipe recipe;
  std::optional<int64_t> images;  ///< Train on at most this many.
  uint32_t seed = 0;
  bool progress = true;
};

/// Trains one network, and prints each epoch and the result.
void train(const TrainOptions& options, const models::ConvSettings& settings, std::ostream& out);

/// Trains with direct fp32 and with FFT fp32, fp16 and bf16, and prints one table. On the CPU
/// it takes a sample of the images unless told how many, so that it ends in a few minutes.
void compare(TrainOptions options, std::ostream& out);

}  // namespace halfwave::training
