// Adds up the gradients of blocks that shared a channel. Doing so afterwards, and not with atomics,
// gives the same bits every time.
#pragma once

#include "kernels/cuda/device/plane_io.cuh"

namespace halfwave {

HW_INLINE void sum_slices(const SumArguments& arguments) {
  const int index = ptx::block_index() * SumArguments::kThreads + ptx::thread_index();
  if (index >= arguments.count) return;
  float total = 0;
  for (long long slice = 0; slice < arguments.slices; ++slice) {
    total += arguments.parts[slice * arguments.count + index];
  }
  void* const result = index < arguments.taps ? arguments.grad_taps : arguments.grad_bias;
  const int at = index < arguments.taps ? index : index - arguments.taps;
  if (arguments.data == Scalar::kFp32) store_scalar<Scalar::kFp32>(result, at, total);
  if (arguments.data == Scalar::kFp16) store_scalar<Scalar::kFp16>(result, at, total);
  if (arguments.data == Scalar::kBf16) store_scalar<Scalar::kBf16>(result, at, total);
}

}  // namespace halfwave
