#pragma once

#include <cstdint>
#include <vector>

namespace halfwave::training {

struct LabelledImages {
  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;
  std::vector<uint8_t> pixels;  ///< [image, channel, row, column]
  std::vector<uint8_t> labels;
};

}  // namespace halfwave::training
