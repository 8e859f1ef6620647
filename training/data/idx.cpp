#include "training/data/idx.h"

#include <string>
#include <utility>

#include "training/data/input_file.h"
#include "training/file_error.h"

namespace halfwave::training {
namespace {

using std::to_string;

constexpr uint8_t kUnsignedByte = 0x08;

std::vector<int64_t> read_sizes(InputFile& file, const std::filesystem::path& path) {
  const auto read_word = [&] {
    std::vector<uint8_t> word = file.read(4);
    if (word.size() < 4) throw FileError(path, "cut off inside the IDX header");
    return word;
  };
  const std::vector<uint8_t> magic = read_word();
  if (magic[0] != 0 || magic[1] != 0 || magic[3] == 0) {
    throw FileError(path, "not an IDX file: its first four bytes are wrong");
  }
  if (magic[2] != kUnsignedByte) {
    throw FileError(path, "holds IDX type " + to_string(magic[2]) +
                              ", but only unsigned bytes (type 8) can be read");
  }
  std::vector<int64_t> sizes(magic[3]);
  for (int64_t& size : sizes) {
    for (const uint8_t byte : read_word()) size = size * 256 + byte;
  }
  return sizes;
}

std::vector<uint8_t> channels_first(const std::vector<uint8_t>& pixels, int64_t channels,
                                    int64_t area) {
  std::vector<uint8_t> planes(pixels.size());
  for (int64_t pixel = 0; pixel < std::ssize(pixels) / channels; ++pixel) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      planes[(pixel / area * channels + channel) * area + pixel % area] =
          pixels[pixel * channels + channel];
    }
  }
  return planes;
}

}  // namespace

IdxArray read_idx(const std::filesystem::path& path) {
  InputFile file(path);
  IdxArray array{.sizes = read_sizes(file, path), .values = {}};
  const int64_t count = count_values(path, array.sizes, 1);
  array.values = file.read(count);
  if (std::ssize(array.values) < count) {
    throw FileError(path, "cut off: its header promises " + to_string(count) + " values, but " +
                              to_string(array.values.size()) + " follow");
  }
  // Reading past the end also makes zlib verify the checksum.
  if (!file.read(1).empty()) {
    throw FileError(path, "holds more than the " + to_string(count) + " values of its header");
  }
  return array;
}

LabelledImages read_idx_images(const std::filesystem::path& images_path,
                               const std::filesystem::path& labels_path) {
  IdxArray array = read_idx(images_path);
  LabelledImages images = outline_images(images_path, array.sizes, /*channels_first=*/false);
  IdxArray labels = read_idx(labels_path);
  require_labels(labels_path, labels.sizes, images_path, array.sizes[0]);
  images.pixels = images.channels == 1
                      ? std::move(array.values)
                      : channels_first(array.values, images.channels, images.height * images.width);
  images.labels = std::move(labels.values);
  return images;
}

}  // namespace halfwave::training
