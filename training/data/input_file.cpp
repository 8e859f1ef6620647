#include "training/data/input_file.h"

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "training/file_error.h"

namespace halfwave::training {

InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), file_(gzopen(path_.c_str(), "rb"), gzclose) {
  if (!file_) throw FileError(path_, "cannot open: " + std::generic_category().message(errno));
}

std::vector<uint8_t> InputFile::read(int64_t count) {
  constexpr int64_t kChunk = 1 << 20;
  std::vector<uint8_t> bytes;
  while (std::ssize(bytes) < count) {
    const int64_t start = std::ssize(bytes);
    const int64_t wanted = std::min(kChunk, count - start);
    bytes.resize(start + wanted);
    const int got = gzread(file_.get(), &bytes[start], static_cast<unsigned>(wanted));
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_ERRNO) {
      throw FileError(path_, "cannot read: " + std::generic_category().message(errno));
    }
    if (status == Z_BUF_ERROR) throw FileError(path_, "cut off: the gzip stream ends early");
    if (got < 0) throw FileError(path_, "the gzip stream is damaged");
    bytes.resize(start + got);
    if (got < wanted) break;
  }
  return bytes;
}

}  // namespace halfwave::training
