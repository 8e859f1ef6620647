// A kernel compiled at run time and loaded on one GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <stdexcept>
#include <string>

#include "kernels/core/device.h"
#include "kernels/core/kernel_call.h"
#include "kernels/core/tensor_map.h"

namespace halfwave::cuda {

const Device& describe(int device);

// Never unloaded, since a captured graph may hold it. Size classes keep their number small.
class Kernel {
 public:
  // Throws KernelError.
  Kernel(const KernelCall& call, int device);

  // Never waits for the GPU.
  void launch(int64_t blocks, const void* argument, cudaStream_t stream) const;

 private:
  cudaKernel_t kernel_ = nullptr;
  int threads_;
  int shared_bytes_;
  bool starts_early_;
};

// Compiles and loads the call's kernel the first time. Threads that want one kernel wait for one
// compilation; others compile theirs meanwhile.
const Kernel& load(const KernelCall& call, int device);

// Null if it has yet to be loaded. Throws the error of one that cannot be.
const Kernel* find_loaded(const KernelCall& call, int device);

// Overwrites it with the driver's form.
void encode(TensorMap& map, int device);

// Reading the error clears it, so that it is not blamed on a later call.
inline std::string take_error(cudaError_t status, const char* action) {
  cudaGetLastError();
  return std::string("Halfwave could not ") + action + ": " + cudaGetErrorString(status);
}

inline void check(cudaError_t status, const char* action) {
  if (status != cudaSuccess) throw std::runtime_error(take_error(status, action));
}

}  // namespace halfwave::cuda
