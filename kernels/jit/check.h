#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

namespace halfwave::cuda {

template <class Error = std::runtime_error>
void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  // Reading the error clears it, so that it is not blamed on a later call.
  cudaGetLastError();
  throw Error(std::string("Halfwave could not ") + action + ": " + cudaGetErrorString(status));
}

}  // namespace halfwave::cuda
