#include "training/data/idx.h"

#include <algorithm>
#include <string>
#include <utility>

#include "training/data/input_file.h"
#include "training/file_error.h"

namespace halfwave::training {
namespace {

using std::to_string;

constexpr uint8_t kUnsignedByte = 0x08;

std::string describe(const std::vector<int64_t>& sizes) {
  std::string text;
  for (const int64_t size : sizes) text += (text.empty() ? "" : " x ") + to_string(size);
  return text;
}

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
  int64_t count = 1;
  for (const int64_t size : array.sizes) {
    if (size == 0) throw FileError(path, "is empty: its sizes are " + describe(array.sizes));
    if (size > kMaxFileBytes / count) {
      throw FileError(path, "its sizes, " + describe(array.sizes) + ", pass the limit of 4 GiB");
    }
    count *= size;
  }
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
  IdxArray images = read_idx(images_path);
  const std::vector<int64_t>& sizes = images.sizes;
  if (sizes.size() != 3 && sizes.size() != 4) {
    throw FileError(images_path, "does not hold images: its sizes are " + describe(sizes));
  }
  const int64_t channels = sizes.size() == 4 ? sizes[3] : 1;
  if (std::min(sizes[1], sizes[2]) < kMinImageSide ||
      std::max(sizes[1], sizes[2]) > kMaxImageSide || channels > kMaxImageChannels) {
    throw FileError(images_path, "its sizes are " + describe(sizes) + ", but images must be " +
                                     to_string(kMinImageSide) + " to " + to_string(kMaxImageSide) +
                                     " pixels a side, with at most " +
                                     to_string(kMaxImageChannels) + " channels");
  }
  IdxArray labels = read_idx(labels_path);
  if (labels.sizes.size() != 1) {
    throw FileError(labels_path, "does not hold labels: its sizes are " + describe(labels.sizes));
  }
  if (labels.sizes[0] != sizes[0]) {
    throw FileError(labels_path, "holds " + to_string(labels.sizes[0]) + " labels for the " +
                                     to_string(sizes[0]) + " images of " + images_path.string());
  }
  if (channels > 1) images.values = channels_first(images.values, channels, sizes[1] * sizes[2]);
  return {channels, sizes[1], sizes[2], std::move(images.values), std::move(labels.values)};
}

}  // namespace halfwave::training
