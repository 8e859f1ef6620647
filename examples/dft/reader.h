#pragma once

#include <filesystem>
#include <streambuf>
#include <string>

#include "examples/dft/matrix.h"

namespace halfwave::dft {

// Reads "width height", and then a row of finite numbers or "(re,im)" pairs on each line, or the
// same as numpy.savetxt writes it. A fault throws std::runtime_error with "name:line:column: "
// before its cause. Memory grows with the values that are there, never with those that the header
// promises.
Matrix read_matrix(std::streambuf& text, const std::string& name);
Matrix read_matrix(const std::filesystem::path& path);

}  // namespace halfwave::dft
