// Files that survive a crash or a full disk. All of these throw FileError.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace halfwave::training {

/// The extension of a file that is still being written. A killed process can leave one behind.
constexpr std::string_view kPartialExtension = ".partial";

/// Afterwards `path` holds all of its old contents or all of the new.
void write_atomically(const std::filesystem::path& path, std::string_view contents);

/// Up to 4 GiB.
std::string read_file(const std::filesystem::path& path);

/// Waits for, and then holds, the one lock of a folder. A dead process holds no lock.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

 private:
  int descriptor_;
};

}  // namespace halfwave::training
