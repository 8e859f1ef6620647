// Keeps compiled kernels on disk, for all the processes that share a folder.
#pragma once

#include <filesystem>
#include <string>

#include "kernels/core/kernel_call.h"

namespace halfwave::cuda {

// The cubin from `folder`, compiled and put there if it is missing or damaged. Of those who want it
// at once, one compiles it. A folder that is empty or cannot be written costs only time.
std::string cached_cubin(const std::string& source, int architecture,
                         const std::filesystem::path& folder);

// The call's cubin for a card, from the user's cache. The environment has three switches:
//
//   HALFWAVE_CACHE_DIR  that cache, in place of halfwave/kernels in the user's cache folder
//   HALFWAVE_DUMP_DIR   a folder that gets the kernel's source and cubin
//   HALFWAVE_LINEINFO   1 adds the source's lines for a profiler, and makes the cubin far larger
std::string cubin_of(const KernelCall& call, int card);

}  // namespace halfwave::cuda
