#pragma once

#include <catch2/catch_test_macros.hpp>
#include <regex>

#include "kernels/jit/compiler.h"

namespace halfwave::cuda {

// Bytes of local memory for each thread.
inline int stack_bytes(const Compiled& compiled) {
  std::smatch match;
  REQUIRE(std::regex_search(compiled.report, match, std::regex(R"((\d+) bytes stack frame)")));
  return std::stoi(match.str(1));
}

}  // namespace halfwave::cuda
