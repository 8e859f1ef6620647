#include "training/data/data_set.h"

#include <zlib.h>

#include <algorithm>
#include <set>
#include <string>

#include "training/data/cifar.h"
#include "training/data/idx.h"
#include "training/data/listing.h"
#include "training/data/numpy_data_set.h"
#include "training/file_error.h"

namespace halfwave::training {
namespace {

namespace fs = std::filesystem;

/// The files whose names, less any ".gz", end in one of `endings`. A file that lies beside its
/// gzipped copy counts once.
std::set<fs::path> find_files(const fs::path& folder, const std::vector<std::string>& endings) {
  const std::set<fs::path> files = list_files(folder);
  std::set<fs::path> found;
  for (const fs::path& path : files) {
    const fs::path plain = path.extension() == ".gz" ? folder / path.stem() : path;
    const std::string name = plain.filename().string();
    if (std::ranges::any_of(endings, [&](const auto& end) { return name.ends_with(end); })) {
      found.insert(files.contains(plain) ? plain : path);
    }
  }
  return found;
}

/// The first ending is the usual name.
fs::path find_file(const fs::path& folder, const std::vector<std::string>& endings) {
  const std::set<fs::path> found = find_files(folder, endings);
  if (found.empty()) throw FileError(folder / endings.front(), "is missing (gzipped or not)");
  if (found.size() > 1) {
    throw FileError(folder, "holds both " + found.begin()->filename().string() + " and " +
                                found.rbegin()->filename().string() +
                                "; keep one data set in a folder");
  }
  return *found.begin();
}

fs::path find_idx(const fs::path& folder, const std::vector<std::string>& stems,
                  const std::string& ranks) {
  std::vector<std::string> endings;
  for (const std::string& stem : stems) {
    for (const char rank : ranks) {
      for (const char* joint : {"-idx", ".idx"}) endings.push_back(stem + joint + rank + "-ubyte");
    }
  }
  return find_file(folder, endings);
}

DataSet load_idx(const fs::path& folder) {
  const fs::path train_images = find_idx(folder, {"train-images"}, "34");
  const fs::path train_labels = find_idx(folder, {"train-labels"}, "1");
  const fs::path test_images = find_idx(folder, {"t10k-images", "test-images"}, "34");
  const fs::path test_labels = find_idx(folder, {"t10k-labels", "test-labels"}, "1");
  DataSet data{
      read_idx_images(train_images, train_labels), read_idx_images(test_images, test_labels), {}};
  require_same_size(test_images, data.test, train_images, data.train);
  return data;
}

DataSet load_cifar10(const fs::path& folder) {
  std::vector<fs::path> batches;
  for (int number = 1; number <= 5; ++number) {
    batches.push_back(find_file(folder, {"data_batch_" + std::to_string(number) + ".bin"}));
  }
  const fs::path test_batch = find_file(folder, {"test_batch.bin"});
  return {read_cifar10(batches), read_cifar10({test_batch}), {}};
}

DataSet load_any_format(const fs::path& path) {
  if (!fs::exists(path)) throw FileError(path, "there is no such folder or file");
  if (!fs::is_directory(path)) {
    if (path.extension() != ".npz") throw FileError(path, "is neither a folder nor an .npz file");
    return load_numpy(path, {path});
  }
  if (!find_files(path, {"data_batch_1.bin", "test_batch.bin"}).empty()) return load_cifar10(path);
  const std::set<fs::path> arrays = find_files(path, {".npy", ".npz"});
  const bool is_numpy = !arrays.empty() && find_files(path, {"-ubyte"}).empty();
  return is_numpy ? load_numpy(path, arrays) : load_idx(path);
}

}  // namespace

DataSet load_data_set(const fs::path& path) {
  DataSet data = load_any_format(path);
  const auto [lowest, highest] = std::ranges::minmax(data.train.labels);
  if (lowest == highest) throw FileError(path, "every training image has the same label");
  data.task = {data.train.channels, data.train.height, data.train.width,
               1 + std::max(highest, std::ranges::max(data.test.labels))};
  return data;
}

uint32_t checksum(const DataSet& data) {
  uLong sum = 0;
  for (const auto* bytes :
       {&data.train.pixels, &data.train.labels, &data.test.pixels, &data.test.labels}) {
    sum = crc32_z(sum, bytes->data(), bytes->size());
  }
  return static_cast<uint32_t>(sum);
}

}  // namespace halfwave::training
