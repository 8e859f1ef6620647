// Folders, files and a toy data set for the tests. No torch header.
#pragma once

#include <zlib.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "training/data/data_set.h"

namespace halfwave::training::testing {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string pattern = (fs::temp_directory_path() / "halfwave-XXXXXX").string();
    REQUIRE(mkdtemp(pattern.data()) != nullptr);
    path_ = pattern;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { remove_tree(path_); }

  [[nodiscard]] const fs::path& path() const { return path_; }
  fs::path operator/(const std::string& name) const { return path_ / name; }

 private:
  /// libtorch.so exports its own fs::remove_all, which calls a null pointer.
  static void remove_tree(const fs::path& path) {
    if (fs::is_directory(fs::symlink_status(path))) {
      for (const fs::path& entry : fs::directory_iterator(path)) remove_tree(entry);
    }
    fs::remove(path);
  }

  fs::path path_;
};

/// Gzipped if the name ends in ".gz", unless `raw`.
inline fs::path put(const fs::path& path, const std::string& bytes, bool raw = false) {
  gzFile file = gzopen(path.c_str(), path.extension() == ".gz" && !raw ? "wb" : "wbT");
  REQUIRE(gzwrite(file, bytes.data(), bytes.size()) == std::ssize(bytes));
  REQUIRE(gzclose(file) == Z_OK);
  return path;
}

/// The bytes as they lie on disk.
inline std::string contents(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  REQUIRE(file.is_open());
  return {std::istreambuf_iterator<char>(file), {}};
}

inline std::string idx(const std::vector<int64_t>& sizes, const std::vector<uint8_t>& values) {
  std::string bytes{0, 0, 8, static_cast<char>(sizes.size())};
  for (const int64_t size : sizes) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(size >> shift);
  }
  return bytes.append(values.begin(), values.end());
}

inline std::string cifar_record(uint8_t label, uint8_t red, uint8_t green, uint8_t blue) {
  std::string bytes(1, static_cast<char>(label));
  for (const uint8_t colour : {red, green, blue}) bytes.append(1024, static_cast<char>(colour));
  return bytes;
}

/// 12x12 noise in three classes, each with its own third of the rows brighter.
inline LabelledImages toy_images(int64_t count, uint32_t seed) {
  constexpr int64_t kSide = 12;
  std::mt19937 random(seed);
  LabelledImages images{1, kSide, kSide, {}, {}};
  for (int64_t image = 0; image < count; ++image) {
    images.labels.push_back(image % 3);
    for (int64_t pixel = 0; pixel < kSide * kSide; ++pixel) {
      images.pixels.push_back(random() % 128 + (pixel / kSide / 4 == image % 3 ? 100 : 0));
    }
  }
  return images;
}

inline void put_toy_data(const fs::path& folder, uint32_t seed = 1) {
  fs::create_directories(folder);
  for (const std::string split : {"train", "t10k"}) {
    const int64_t count = split == "train" ? 120 : 60;
    const LabelledImages images = toy_images(count, seed + count);
    put(folder / (split + "-images-idx3-ubyte.gz"), idx({count, 12, 12}, images.pixels));
    put(folder / (split + "-labels-idx1-ubyte"), idx({count}, images.labels));
  }
}

}  // namespace halfwave::training::testing
