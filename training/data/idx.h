// IDX, the format of MNIST and its relatives: two zero bytes, a type, a rank, big-endian sizes,
// then the values.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "training/data/images.h"

namespace halfwave::training {

struct IdxArray {
  std::vector<int64_t> sizes;
  std::vector<uint8_t> values;
};

/// Reads an array of unsigned bytes, gzipped or not. Throws FileError.
IdxArray read_idx(const std::filesystem::path& path);

/// Reads [count, height, width] or [count, height, width, channels] images, and [count] labels.
LabelledImages read_idx_images(const std::filesystem::path& images_path,
                               const std::filesystem::path& labels_path);

}  // namespace halfwave::training
