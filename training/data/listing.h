// What counts as a file in a user's folder.
#pragma once

#include <filesystem>
#include <set>

namespace halfwave::training {

/// Such as the .DS_Store and ._NAME that macOS leaves wherever it has been.
inline bool is_hidden(const std::filesystem::path& path) {
  return path.filename().string().starts_with('.');
}

/// A folder's files, in order, without its folders and what is hidden.
inline std::set<std::filesystem::path> list_files(const std::filesystem::path& folder) {
  std::set<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (!is_hidden(entry) && !entry.is_directory()) files.insert(entry);
  }
  return files;
}

}  // namespace halfwave::training
