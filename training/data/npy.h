// NumPy's .npy format: a signature, a version, a header that is a Python dict, then the values.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <vector>

#include "training/data/images.h"

namespace halfwave::training {

struct NpyArray {
  std::filesystem::path path;
  Sizes sizes;
  Sizes strides;  ///< In values.
  char kind = 0;  ///< NumPy's letter: b, i, u or f.
  int64_t value_bytes = 0;
  std::vector<uint8_t> bytes;  ///< Little-endian, whatever the file was.

  [[nodiscard]] int64_t count() const { return std::ssize(bytes) / value_bytes; }
  [[nodiscard]] double value(int64_t offset) const;
};

/// As InputFile::read.
using ReadBytes = std::function<std::vector<uint8_t>(int64_t count)>;

/// Reads booleans, integers or floats. Throws FileError, which names `path`.
NpyArray read_npy(const std::filesystem::path& path, const ReadBytes& read);

}  // namespace halfwave::training
