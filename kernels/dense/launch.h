// The launches of a dense pass, in order.
#pragma once

#include "kernels/core/kernel_call.h"
#include "kernels/dense/plan.h"

namespace halfwave {

// Aligned to 16 bytes, and dense in its layout.
struct DenseTensor {
  void* data = nullptr;
  bool channels_last = false;
};

// Forward, the source is the input, and backward the output's gradient. Results that are not wanted
// are null, and so may be what only they need. The filters and their gradient are contiguous.
struct DenseTensors {
  DenseTensor source{};
  DenseTensor result{};  // A gradient that is to be folded is padded, contiguous and in fp32.
  DenseTensor input{};   // For the filters' gradient.
  void* filters = nullptr;
  void* filter_gradient = nullptr;
  const void* bias = nullptr;
  void* filter_space = nullptr;
  void* workspace = nullptr;
  FilterChecksums checksums{};  // If `filter_space` is kept from pass to pass, as one chunk.
};

using Launcher = std::function<void(const KernelCall& call, const void* argument)>;

void run_dense(const DenseTask& task, const DenseTensors& tensors, const Launcher& launch);

}  // namespace halfwave
