// The launches of a dense pass, in order.
#pragma once

#include "kernels/core/kernel_call.h"
#include "kernels/core/tensor_view.h"
#include "kernels/dense/plan.h"

namespace halfwave {

// Forward, the source is the input, and backward the output's gradient. Results that are not wanted
// are null, and so may be what only they need. All are aligned to 16 bytes and dense in their
// layout, which for the filters and their gradient is contiguous.
struct DenseTensors {
  TensorView source{};
  TensorView result{};  // A gradient that is to be folded is padded, contiguous and in fp32.
  TensorView input{};   // For the filters' gradient.
  TensorView filters{};
  TensorView filter_gradient{};
  TensorView bias{};
  void* filter_space = nullptr;
  void* workspace = nullptr;
  FilterChecksums checksums{};  // If `filter_space` is kept from pass to pass, as one chunk.
};

void run_dense(const DenseTask& task, const DenseTensors& tensors, const Launcher& launch);

}  // namespace halfwave
