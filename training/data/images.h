#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace halfwave::training {

constexpr int64_t kMinImageSide = 4;
constexpr int64_t kMaxImageSide = 256;
constexpr int64_t kMaxImageChannels = 4;

struct LabelledImages {
  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;
  std::vector<uint8_t> pixels;  ///< [image, channel, row, column]
  std::vector<uint8_t> labels;
};

using Sizes = std::vector<int64_t>;

/// Such as "60000 x 28 x 28".
std::string describe(const Sizes& sizes);

// The checks that all formats share. Each throws FileError.

/// Refuses an array that is empty or too large.
int64_t count_values(const std::filesystem::path& path, const Sizes& sizes, int64_t value_bytes);

/// The size of the images in an array of three or four axes, with no pixels yet.
LabelledImages outline_images(const std::filesystem::path& path, const Sizes& sizes,
                              bool channels_first);

void require_labels(const std::filesystem::path& path, const Sizes& sizes,
                    const std::filesystem::path& images_path, int64_t images);

void require_same_size(const std::filesystem::path& test_path, const LabelledImages& test,
                       const std::filesystem::path& train_path, const LabelledImages& train);

}  // namespace halfwave::training
