// Values in a tensor's own type.
#pragma once

#include "kernels/device/fragment.cuh"

namespace halfwave {

template <Scalar Data>
HW_INLINE float load_scalar(const void* values, long long index) {
  if constexpr (Data == Scalar::kFp32) {
    return static_cast<const float*>(values)[index];
  } else {
    float value, unused;
    ptx::unpack<Data>(static_cast<const unsigned short*>(values)[index], value, unused);
    return value;
  }
}

template <Scalar Data>
HW_INLINE void store_scalar(void* values, long long index, float value) {
  if constexpr (Data == Scalar::kFp32) {
    static_cast<float*>(values)[index] = value;
  } else {
    static_cast<unsigned short*>(values)[index] = ptx::pack<Data>(value, 0);
  }
}

// Neighbouring values of a tensor, which one instruction moves.
template <Scalar Data, int Count>
struct Values {
  static constexpr int kBytes = Count * scalar_bytes(Data);

  Word words[divide_up(kBytes, 4)] = {};

  HW_INLINE void load_if(bool wanted, const void* address) {
    ptx::load_if<kBytes>(wanted, words, address);
  }
  HW_INLINE void store_if(bool wanted, void* address) const {
    ptx::store_if<kBytes>(wanted, words, address);
  }

  HW_INLINE float get(int i) const {
    if constexpr (Data == Scalar::kFp32) {
      return __builtin_bit_cast(float, words[i]);
    } else {
      float pair[2];
      ptx::unpack<Data>(words[i / 2], pair[0], pair[1]);
      return pair[i % 2];
    }
  }

  // Rounds an even number of values.
  static HW_INLINE Values of(const float* values) {
    Values rounded;
    HW_UNROLL
    for (int i = 0; i < kBytes / 4; ++i) {
      if constexpr (Data == Scalar::kFp32) {
        rounded.words[i] = __builtin_bit_cast(Word, values[i]);
      } else {
        rounded.words[i] = ptx::pack<Data>(values[2 * i], values[2 * i + 1]);
      }
    }
    return rounded;
  }
};

}  // namespace halfwave
