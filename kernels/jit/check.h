#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

namespace halfwave::cuda {

// Reading the error clears it, so that it is not blamed on a later call.
inline std::string take_error(cudaError_t status, const char* action) {
  cudaGetLastError();
  return std::string("Halfwave could not ") + action + ": " + cudaGetErrorString(status);
}

inline void check(cudaError_t status, const char* action) {
  if (status != cudaSuccess) throw std::runtime_error(take_error(status, action));
}

}  // namespace halfwave::cuda
