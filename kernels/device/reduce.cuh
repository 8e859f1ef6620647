// Reductions over a warp, a block or a cluster, in a fixed order. Every thread gets the result.
#pragma once

#include "kernels/device/fragment.cuh"

namespace halfwave {

struct Plus {
  template <class Value>
  HW_INLINE Value operator()(Value a, Value b) const {
    return a + b;
  }
};

// For a value of any size.
template <class Value>
HW_INLINE Value from_other_lane(const Value& value, int mask) {
  struct Words {
    Word at[sizeof(Value) / 4];
  };
  auto words = __builtin_bit_cast(Words, value);
  HW_UNROLL
  for (Word& word : words.at) word = ptx::shuffle_xor(word, mask);
  return __builtin_bit_cast(Value, words);
}

// Over each run of so many lanes.
template <int Lanes = 32, class Value, class Combine>
HW_INLINE Value over_lanes(Value value, Combine combine) {
  HW_UNROLL
  for (int mask = Lanes / 2; mask > 0; mask /= 2)
    value = combine(value, from_other_lane(value, mask));
  return value;
}

// It uses the start of shared memory. Zero must change no result.
template <int Threads, class Value, class Combine>
HW_INLINE Value over_block(Value value, Combine combine) {
  value = over_lanes(value, combine);
  Value* const warps = reinterpret_cast<Value*>(ptx::shared_memory());
  ptx::sync_block();
  warps[ptx::thread_index() / 32] = value;
  ptx::sync_block();
  return over_lanes(lane() < Threads / 32 ? warps[lane()] : Value{}, combine);
}

// The sum of what each block has at this place in its shared memory. The caller syncs the cluster.
template <int Blocks, class Value>
HW_INLINE Value over_cluster(const Value* own) {
  Value sum = 0;
  HW_UNROLL
  for (int rank = 0; rank < Blocks; ++rank)
    sum += *static_cast<const Value*>(ptx::in_block(rank, own));
  return sum;
}

}  // namespace halfwave
