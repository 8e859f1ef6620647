// Compiles kernels with NVRTC, which needs no GPU, and keeps the results on disk.
#pragma once

#include <filesystem>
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

// The cubin from `folder`, compiled and put there if it is missing or damaged. A folder that cannot
// be written costs only time.
std::string cached_cubin(const std::string& source, int architecture,
                         const std::filesystem::path& folder);

// The call's cubin for a card, from the user's cache. The environment has three switches:
//
//   HALFWAVE_CACHE_DIR  that cache, in place of halfwave/kernels in the user's cache folder
//   HALFWAVE_DUMP_DIR   a folder that gets the kernel's source and cubin
//   HALFWAVE_LINEINFO   1 adds the source's lines for a profiler, and makes the cubin far larger
std::string cubin_of(const KernelCall& call, int card);

}  // namespace halfwave::cuda
