#include "training/study/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "training/data/input_file.h"
#include "training/file_error.h"

namespace halfwave::training {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

void write_atomically(const std::filesystem::path& path, std::string_view contents) {
  const std::string partial =
      path.string() + "." + std::to_string(getpid()) + std::string(kPartialExtension);
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(partial.c_str(), "wb"), std::fclose);
  if (file && std::fwrite(contents.data(), 1, contents.size(), file.get()) == contents.size() &&
      std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0 &&
      std::rename(partial.c_str(), path.c_str()) == 0) {
    return;
  }
  const std::string cause = last_error();
  unlink(partial.c_str());
  throw FileError(path, "cannot write: " + cause);
}

std::string read_file(const std::filesystem::path& path) {
  const std::vector<uint8_t> bytes = InputFile(path).read(kMaxFileBytes);
  return {bytes.begin(), bytes.end()};
}

// NFS locks only files that are open for writing, so the folder itself will not do.
FolderLock::FolderLock(const std::filesystem::path& folder)
    : descriptor_(open((folder / ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ >= 0 && flock(descriptor_, LOCK_EX) == 0) return;
  const std::string cause = last_error();
  if (descriptor_ >= 0) close(descriptor_);
  throw FileError(folder, "cannot lock: " + cause);
}

FolderLock::~FolderLock() { close(descriptor_); }

}  // namespace halfwave::training
