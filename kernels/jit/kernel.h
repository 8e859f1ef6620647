// A kernel compiled at run time and loaded on one GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <string>

#include "kernels/core/device.h"

namespace halfwave::cuda {

// A GPU, which must be the current device, and one of its streams.
struct Queue {
  int device = 0;
  cudaStream_t stream = nullptr;
};

const Device& describe(int device);

// Never unloaded, since a captured graph may hold it. Size classes keep their number small.
class Kernel {
 public:
  // `source` defines `halfwave_kernel`, which takes one argument. KernelCall explains the rest.
  // Throws KernelError.
  Kernel(const std::string& source, int device, int threads, int shared_bytes,
         bool starts_early = false);

  void launch(int64_t blocks, const void* argument, cudaStream_t stream) const;

 private:
  cudaKernel_t kernel_ = nullptr;
  int threads_;
  int shared_bytes_;
  bool starts_early_;
};

}  // namespace halfwave::cuda
