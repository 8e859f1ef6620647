#pragma once

#include <zlib.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

namespace halfwave::training {

/// The most that one data file may hold, once unpacked.
constexpr int64_t kMaxFileBytes = int64_t{1} << 32;

/// Reads a file, gzipped or not. Throws FileError.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  /// The next `count` bytes, or fewer at the end of the file. Memory grows with the bytes that
  /// arrive, so a false `count` from a damaged header costs nothing.
  std::vector<uint8_t> read(int64_t count);

 private:
  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

}  // namespace halfwave::training
