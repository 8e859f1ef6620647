// Compiles kernels with NVRTC, which needs no GPU.
#pragma once

#include <span>
#include <string>

#include "kernels/core/kernel_call.h"

namespace halfwave::cuda {

struct Header {
  const char* name;
  const char* text;
};

// The device headers, embedded by the build.
std::span<const Header> device_headers();

struct Compiled {
  std::string cubin;
  std::string ptx;
  std::string report;  // Registers and spills, as ptxas prints them.
};

// The card's own architecture if NVRTC knows it, or else the first of its generation, whose code
// runs on the rest. Throws KernelError if it knows neither.
int target_architecture(int card);

// Throws KernelError, with the compiler's log, if the source does not compile.
Compiled compile(const std::string& source, int architecture);

// All that its result depends on: the source, its headers, the options and NVRTC's whole version.
std::string all_inputs(const std::string& source, int architecture);

// Of the environment. It is empty if it is not set.
std::string variable(const char* name);

}  // namespace halfwave::cuda
