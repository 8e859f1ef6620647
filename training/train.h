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

/// The model that `compare` trains on a device, unless another is named.
std::string model_to_compare(const std::string& device);

/// Trains with direct convolution and with FFT fp32, fp16 and bf16, and prints one table. On the
/// CPU, and for "replk", it takes a sample of the images unless told how many.
void compare(TrainOptions options, std::ostream& out);

}  // namespace halfwave::training
