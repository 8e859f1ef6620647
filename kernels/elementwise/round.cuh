// Rounds an array to a narrower format, and converts it from one type to another on the way.
#pragma once

#include "kernels/device/fragment.cuh"
#include "kernels/elementwise/shape.h"

namespace halfwave {

// `Count` neighbouring values.
template <class Real, Scalar S, int Count>
struct Stored {
  static constexpr int kBytes = Count * scalar_bytes(S);
  static constexpr int kAccess = lesser(kBytes, 16);

  Word words[divide_up(kBytes, 4)] = {};

  HW_INLINE void load_if(bool wanted, const void* array, long long index) {
    HW_UNROLL
    for (int at = 0; at < kBytes; at += kAccess)
      ptx::load_if<kAccess>(wanted, words + at / 4,
                            static_cast<const char*>(array) + index * kBytes + at);
  }

  HW_INLINE void store_if(bool wanted, void* array, long long index) const {
    HW_UNROLL
    for (int at = 0; at < kBytes; at += kAccess)
      ptx::store_if<kAccess>(wanted, words + at / 4,
                             static_cast<char*>(array) + index * kBytes + at);
  }

  // `values` has room for a whole number of pairs.
  HW_INLINE void get(Real* values) const {
    if constexpr (scalar_bytes(S) > 2) {
      memcpy(values, words, kBytes);
    } else {
      HW_UNROLL
      for (int i = 0; i < Count; i += 2) ptx::unpack<S>(words[i / 2], values[i], values[i + 1]);
    }
  }

  HW_INLINE void set(const Real* values) {
    if constexpr (scalar_bytes(S) > 2) {
      memcpy(words, values, kBytes);
    } else {
      HW_UNROLL
      for (int i = 0; i < Count; i += 2) words[i / 2] = ptx::pack<S>(values[i], values[i + 1]);
    }
  }
};

// A block's values, `Count` to an access. All loads come before any store, so that they are in
// flight together.
template <class Real, Scalar Source, Scalar Result, int Count>
HW_INLINE void round_in_runs(const RoundingArguments<Real>& arguments) {
  constexpr int kRuns = RoundShape::kValuesPerThread / Count;
  const long long first =
      1LL * ptx::block_index() * RoundShape::kThreads * kRuns + ptx::thread_index();
  const auto index = [&](int run) { return first + run * RoundShape::kThreads; };
  const auto exists = [&](int run) { return Count > 1 || index(run) < arguments.count; };
  Stored<Real, Source, Count> sources[kRuns];
  HW_UNROLL
  for (int run = 0; run < kRuns; ++run)
    sources[run].load_if(exists(run), arguments.values, index(run));
  HW_UNROLL
  for (int run = 0; run < kRuns; ++run) {
    Real values[round_up(Count, 2)] = {};
    sources[run].get(values);
    if (!arguments.only_converts) {
      HW_UNROLL
      for (int i = 0; i < Count; ++i) values[i] = arguments.rounding(values[i]);
    }
    Stored<Real, Result, Count> result;
    result.set(values);
    result.store_if(exists(run), arguments.rounded, index(run));
  }
}

// The result is aligned to 16 bytes. The last block, and a source that is not, go value by value.
template <Scalar Source, Scalar Result, class Real>
HW_INLINE void round_values(const RoundingArguments<Real>& arguments) {
  constexpr int kCount = 16 / greater(scalar_bytes(Source), scalar_bytes(Result));
  const long long end =
      (ptx::block_index() + 1LL) * RoundShape::kThreads * RoundShape::kValuesPerThread;
  if (end <= arguments.count && reinterpret_cast<unsigned long long>(arguments.values) % 16 == 0) {
    round_in_runs<Real, Source, Result, kCount>(arguments);
  } else {
    round_in_runs<Real, Source, Result, 1>(arguments);
  }
}

}  // namespace halfwave
