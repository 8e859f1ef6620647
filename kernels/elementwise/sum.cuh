// Adds up the gradients of blocks that shared a channel. Doing so afterwards, and not with atomics,
// gives the same bits every time.
#pragma once

#include "kernels/device/io.cuh"
#include "kernels/elementwise/shape.h"

namespace halfwave {

HW_INLINE void sum_slices(const SumArguments& arguments) {
  constexpr int kValues = SumArguments::kThreadValues;
  constexpr int kSlicesInFlight = 4;
  const long long own = 1LL * SumArguments::kBlockValues * ptx::block_index() + ptx::thread_index();
  const auto index = [&](int value) { return own + value * SumArguments::kThreads; };
  float totals[kValues] = {};
  for (long long first = 0; first < arguments.slices; first += kSlicesInFlight) {
    Word parts[kSlicesInFlight * kValues] = {};
    HW_UNROLL
    for (int i = 0; i < kSlicesInFlight * kValues; ++i) {
      const long long slice = first + i / kValues;
      ptx::load_if<4>(slice < arguments.slices && index(i % kValues) < arguments.count, parts + i,
                      arguments.parts + slice * arguments.count + index(i % kValues));
    }
    HW_UNROLL
    for (int i = 0; i < kSlicesInFlight * kValues; ++i)
      totals[i % kValues] += __builtin_bit_cast(float, parts[i]);
  }
  HW_UNROLL
  for (int i = 0; i < kValues; ++i) {
    if (index(i) >= arguments.count) return;
    const bool is_tap = index(i) < arguments.taps;
    void* const result = is_tap ? arguments.grad_taps : arguments.grad_bias;
    const int at = static_cast<int>(is_tap ? index(i) : index(i) - arguments.taps);
    if (arguments.data == Scalar::kFp32) store_scalar<Scalar::kFp32>(result, at, totals[i]);
    if (arguments.data == Scalar::kFp16) store_scalar<Scalar::kFp16>(result, at, totals[i]);
    if (arguments.data == Scalar::kBf16) store_scalar<Scalar::kBf16>(result, at, totals[i]);
  }
}

}  // namespace halfwave
