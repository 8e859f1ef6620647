#include "training/data/cifar.h"

#include <string>

#include "training/data/input_file.h"
#include "training/file_error.h"

namespace halfwave::training {
namespace {

constexpr int64_t kChannels = 3;
constexpr int64_t kSide = 32;
constexpr int64_t kRecordBytes = 1 + kChannels * kSide * kSide;
constexpr int kClasses = 10;

void append_batch(const std::filesystem::path& path, LabelledImages& images) {
  InputFile file(path);
  for (int64_t number = 1;; ++number) {
    const std::vector<uint8_t> record = file.read(kRecordBytes);
    if (record.empty() && number == 1) throw FileError(path, "is empty");
    if (record.empty()) return;
    if (std::ssize(record) < kRecordBytes) {
      throw FileError(path, "cut off: record " + std::to_string(number) + " has " +
                                std::to_string(record.size()) + " of its 3073 bytes");
    }
    if (record[0] >= kClasses) {
      throw FileError(path, "not a CIFAR-10 batch: record " + std::to_string(number) +
                                " has the label " + std::to_string(record[0]));
    }
    if (std::ssize(images.pixels) + kRecordBytes > kMaxFileBytes) {
      throw FileError(path, "the batches together pass the limit of 4 GiB");
    }
    images.labels.push_back(record[0]);
    images.pixels.insert(images.pixels.end(), record.begin() + 1, record.end());
  }
}

}  // namespace

LabelledImages read_cifar10(const std::vector<std::filesystem::path>& paths) {
  LabelledImages images{kChannels, kSide, kSide, {}, {}};
  for (const auto& path : paths) append_batch(path, images);
  return images;
}

}  // namespace halfwave::training
