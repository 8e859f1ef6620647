// Rounds an array to a narrower format.
#pragma once

#include "kernels/cuda/device/ptx.cuh"
#include "kernels/plan/rounding.h"

namespace halfwave {

template <class Real>
HW_INLINE void round_values(const RoundArguments<Real>& arguments) {
  const long long first =
      1LL * ptx::block_index() * kRoundThreads * kRoundValuesPerThread + ptx::thread_index();
  const auto index = [&](long long i) { return first + i * kRoundThreads; };
  // All loads come before any store, so that they are in flight together.
  Real values[kRoundValuesPerThread] = {};
  HW_UNROLL
  for (int i = 0; i < kRoundValuesPerThread; ++i) {
    if (index(i) < arguments.count) values[i] = arguments.values[index(i)];
  }
  HW_UNROLL
  for (int i = 0; i < kRoundValuesPerThread; ++i) {
    if (index(i) < arguments.count) arguments.rounded[index(i)] = arguments.rounding(values[i]);
  }
}

}  // namespace halfwave
