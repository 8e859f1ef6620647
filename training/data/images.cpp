#include "training/data/images.h"

#include <algorithm>

#include "training/data/input_file.h"
#include "training/file_error.h"

namespace halfwave::training {

namespace fs = std::filesystem;
using std::to_string;

std::string describe(const Sizes& sizes) {
  std::string text;
  for (const int64_t size : sizes) text += (text.empty() ? "" : " x ") + to_string(size);
  return sizes.empty() ? "those of a scalar" : text;
}

int64_t count_values(const fs::path& path, const Sizes& sizes, int64_t value_bytes) {
  int64_t count = 1;
  for (const int64_t size : sizes) {
    if (size == 0) throw FileError(path, "is empty: its sizes are " + describe(sizes));
    if (size > kMaxFileBytes / value_bytes / count) {
      throw FileError(path, "its sizes, " + describe(sizes) + ", pass the limit of 4 GiB");
    }
    count *= size;
  }
  return count;
}

LabelledImages outline_images(const fs::path& path, const Sizes& sizes, bool channels_first) {
  if (sizes.size() != 3 && sizes.size() != 4) {
    throw FileError(path, "does not hold images, which have three or four axes: its sizes are " +
                              describe(sizes));
  }
  LabelledImages images{sizes.size() == 4 ? sizes[3] : 1, sizes[1], sizes[2], {}, {}};
  if (channels_first) images = {sizes[1], sizes[2], sizes[3], {}, {}};
  if (std::min(images.height, images.width) < kMinImageSide ||
      std::max(images.height, images.width) > kMaxImageSide ||
      images.channels > kMaxImageChannels) {
    throw FileError(path, "its sizes are " + describe(sizes) + ", but images must be " +
                              to_string(kMinImageSide) + " to " + to_string(kMaxImageSide) +
                              " pixels a side, with at most " + to_string(kMaxImageChannels) +
                              " channels");
  }
  return images;
}

void require_labels(const fs::path& path, const Sizes& sizes, const fs::path& images_path,
                    int64_t images) {
  if (sizes.size() != 1 && (sizes.size() != 2 || sizes[1] != 1)) {
    throw FileError(path, "does not hold labels, one class number for each image: its sizes are " +
                              describe(sizes));
  }
  if (sizes[0] != images) {
    throw FileError(path, "holds " + to_string(sizes[0]) + " labels for the " + to_string(images) +
                              " images of " + images_path.string());
  }
}

void require_same_size(const fs::path& test_path, const LabelledImages& test,
                       const fs::path& train_path, const LabelledImages& train) {
  if (test.channels != train.channels || test.height != train.height || test.width != train.width) {
    throw FileError(test_path, "its images differ in size from those of " + train_path.string());
  }
}

}  // namespace halfwave::training
