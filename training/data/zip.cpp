#include "training/data/zip.h"

#include <algorithm>
#include <cerrno>
#include <new>
#include <string_view>
#include <system_error>
#include <utility>

#include "training/file_error.h"

namespace halfwave::training {
namespace {

namespace fs = std::filesystem;
using Bytes = std::vector<uint8_t>;

constexpr uint64_t kStored = 0;
constexpr uint64_t kDeflated = 8;
constexpr uint64_t kChunk = 1 << 20;
constexpr const char* kDamaged = "the zip archive is damaged";

/// The bytes of one of the format's records. A field that lies outside them is a fault of the file.
struct ZipRecord {
  const fs::path& path;
  Bytes bytes;

  [[nodiscard]] std::span<const uint8_t> part(uint64_t offset, uint64_t width) const {
    if (offset + width > bytes.size()) throw FileError(path, kDamaged);
    return std::span(bytes).subspan(offset, width);
  }
  [[nodiscard]] uint64_t field(uint64_t offset, uint64_t width) const {
    return little_endian(part(offset, width));
  }
  [[nodiscard]] bool is(std::string_view signature) const {
    return std::ranges::equal(part(0, signature.size()), signature);
  }
};

std::ifstream open_archive(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw FileError(path, "cannot open: " + std::generic_category().message(errno));
  return file;
}

/// Reads as many of `bytes` as the file has left.
size_t read_some(std::ifstream& file, std::span<uint8_t> bytes) {
  file.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
  return file.gcount();
}

ZipRecord read_record(std::ifstream& file, const fs::path& path, uint64_t size,
                      std::string_view signature = "") {
  ZipRecord record{path, Bytes(size)};
  if (read_some(file, record.bytes) < size || !record.is(signature)) {
    throw FileError(path, kDamaged);
  }
  return record;
}

void seek(std::ifstream& file, uint64_t offset) { file.seekg(static_cast<std::streamoff>(offset)); }

/// Moves to the directory, and returns the number of its entries.
uint64_t find_directory(std::ifstream& file, const fs::path& path) {
  constexpr uint64_t kEndBytes = 22;
  constexpr uint64_t kLocatorBytes = 20;
  constexpr uint64_t kLongestComment = 0xffff;
  const uint64_t size = fs::file_size(path);
  const uint64_t tail_start = size - std::min(size, kEndBytes + kLongestComment);
  seek(file, tail_start);
  const ZipRecord tail = read_record(file, path, size - tail_start);
  const auto found = std::ranges::find_end(tail.bytes, std::string_view("PK\5\6"));
  if (found.empty()) throw FileError(path, "is cut off, or is not an .npz file");
  const uint64_t end = found.begin() - tail.bytes.begin();

  if (end >= kLocatorBytes &&
      std::ranges::equal(tail.part(end - kLocatorBytes, 4), std::string_view("PK\6\7"))) {
    seek(file, tail.field(end - kLocatorBytes + 8, 8));
    const ZipRecord wide_end = read_record(file, path, 56, "PK\6\6");
    seek(file, wide_end.field(48, 8));
    return wide_end.field(32, 8);
  }
  seek(file, tail.field(end + 16, 4));
  return tail.field(end + 10, 2);
}

ZipEntry read_entry(std::ifstream& file, const fs::path& path) {
  const ZipRecord header = read_record(file, path, 46, "PK\1\2");
  const Bytes name = read_record(file, path, header.field(28, 2)).bytes;
  const ZipRecord extras = read_record(file, path, header.field(30, 2));
  file.ignore(static_cast<std::streamsize>(header.field(32, 2)));
  if (header.field(8, 2) % 2 == 1) throw FileError(path, "is encrypted");
  ZipEntry entry{{name.begin(), name.end()},
                 header.field(10, 2),
                 header.field(16, 4),
                 header.field(24, 4),
                 header.field(42, 4)};

  // The extra of kind 1 has, in this order, each field that did not fit in 32 bits.
  uint64_t packed_size = header.field(20, 4);
  for (uint64_t extra = 0; extra < extras.bytes.size(); extra += 4 + extras.field(extra + 2, 2)) {
    if (extras.field(extra, 2) != 1) continue;
    uint64_t next = extra + 4;
    for (uint64_t* value : {&entry.size, &packed_size, &entry.header_offset}) {
      if (*value == UINT32_MAX) *value = extras.field(std::exchange(next, next + 8), 8);
    }
  }
  return entry;
}

}  // namespace

std::vector<ZipEntry> list_zip(const fs::path& path) {
  std::ifstream file = open_archive(path);
  std::vector<ZipEntry> entries;
  for (uint64_t left = find_directory(file, path); left > 0; --left) {
    entries.push_back(read_entry(file, path));
  }
  return entries;
}

ZipReader::ZipReader(const fs::path& archive, ZipEntry entry)
    : entry_(std::move(entry)),
      path_(archive.string() + "/" + entry_.name),
      file_(open_archive(archive)),
      packed_(1 << 16) {
  if (entry_.method != kStored && entry_.method != kDeflated) {
    throw FileError(path_, "is packed by a method that numpy.savez_compressed does not use");
  }
  seek(file_, entry_.header_offset);
  const ZipRecord header = read_record(file_, path_, 30, "PK\3\4");
  file_.ignore(static_cast<std::streamsize>(header.field(26, 2) + header.field(28, 2)));
  if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
}

Bytes ZipReader::read(int64_t count) {
  const uint64_t wanted = std::min<uint64_t>(count, entry_.size - done_);
  Bytes bytes;
  while (bytes.size() < wanted) {
    const size_t start = bytes.size();
    bytes.resize(std::min(wanted, start + kChunk));
    const std::span chunk = std::span(bytes).subspan(start);
    entry_.method == kStored ? copy_to(chunk) : inflate_to(chunk);
    checksum_ = crc32_z(checksum_, chunk.data(), chunk.size());
  }
  done_ += wanted;
  if (done_ == entry_.size && checksum_ != entry_.checksum) {
    throw FileError(path_, "is damaged (wrong checksum)");
  }
  return bytes;
}

void ZipReader::copy_to(std::span<uint8_t> bytes) {
  if (read_some(file_, bytes) < bytes.size()) throw FileError(path_, kDamaged);
}

void ZipReader::inflate_to(std::span<uint8_t> bytes) {
  stream_.next_out = bytes.data();
  stream_.avail_out = bytes.size();
  while (stream_.avail_out > 0) {
    if (stream_.avail_in == 0) {
      stream_.next_in = packed_.data();
      stream_.avail_in = read_some(file_, packed_);
    }
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && stream_.avail_out > 0) throw FileError(path_, kDamaged);
  }
}

}  // namespace halfwave::training
