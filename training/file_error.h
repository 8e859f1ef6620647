#pragma once

#include <filesystem>
#include <stdexcept>
#include <string>

namespace halfwave::training {

/// A fault in a file or folder. The message starts with its name.
struct FileError : std::runtime_error {
  FileError(const std::filesystem::path& path, const std::string& fault)
      : std::runtime_error(path.string() + ": " + fault) {}
};

}  // namespace halfwave::training
