// Zip archives as NumPy writes them: stored or deflated, with or without zip64's wider fields.
#pragma once

#include <zlib.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>
#include <vector>

namespace halfwave::training {

inline uint64_t little_endian(std::span<const uint8_t> bytes) {
  uint64_t value = 0;
  for (size_t i = 0; i < bytes.size(); ++i) value |= uint64_t{bytes[i]} << (8 * i);
  return value;
}

struct ZipEntry {
  std::string name;
  uint64_t method = 0;
  uint64_t checksum = 0;
  uint64_t size = 0;  ///< Once unpacked.
  uint64_t header_offset = 0;
};

/// Throws FileError.
std::vector<ZipEntry> list_zip(const std::filesystem::path& path);

/// Reads one entry. Throws FileError, which names it as a file inside the archive.
class ZipReader {
 public:
  ZipReader(const std::filesystem::path& archive, ZipEntry entry);
  ZipReader(const ZipReader&) = delete;
  ZipReader& operator=(const ZipReader&) = delete;
  ~ZipReader() { inflateEnd(&stream_); }

  /// As InputFile::read. The checksum is verified with the last byte.
  std::vector<uint8_t> read(int64_t count);

 private:
  void copy_to(std::span<uint8_t> bytes);
  void inflate_to(std::span<uint8_t> bytes);

  ZipEntry entry_;
  std::filesystem::path path_;
  std::ifstream file_;
  z_stream stream_{};
  std::vector<uint8_t> packed_;
  uint64_t done_ = 0;
  uLong checksum_ = 0;
};

}  // namespace halfwave::training
