// Both functions throw std::runtime_error, with the cause.
#pragma once

#include <filesystem>

#include "examples/dft/matrix.h"

namespace halfwave::dft {

// Finds most reasons why `write_matrix` would fail, and creates nothing.
void check_writable(const std::filesystem::path& path);

// Writes the shortest digits that read back exactly, a row at a time. Afterwards a file holds all
// of its old contents or all of the new, and keeps its permissions. A pipe, a device or the
// standard output is written in place.
void write_matrix(const std::filesystem::path& path, const Matrix& matrix);

}  // namespace halfwave::dft
