// What a model is built from. No torch header.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace halfwave::models {

/// The precision and algorithm of a model's Halfwave layers.
struct ConvSettings {
  std::string precision = "auto";
  std::string algorithm = "auto";
};

/// The images that a model takes and the classes that it tells apart.
struct Task {
  int64_t channels = 1;
  int64_t height = 28;
  int64_t width = 28;
  int64_t classes = 10;
};

/// The names that make_network takes.
std::vector<std::string> model_names();

}  // namespace halfwave::models
