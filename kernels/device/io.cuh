// Values in a tensor's own type.
#pragma once

#include "kernels/device/fragment.cuh"

namespace halfwave {

template <Scalar Data>
HW_INLINE RealOf<Data> load_scalar(const void* values, long long index) {
  if constexpr (scalar_bytes(Data) > 2) {
    return static_cast<const RealOf<Data>*>(values)[index];
  } else {
    float value, unused;
    ptx::unpack<Data>(static_cast<const unsigned short*>(values)[index], value, unused);
    return value;
  }
}

template <Scalar Data>
HW_INLINE void store_scalar(void* values, long long index, RealOf<Data> value) {
  if constexpr (scalar_bytes(Data) > 2) {
    static_cast<RealOf<Data>*>(values)[index] = value;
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

  HW_INLINE RealOf<Data> get(int i) const {
    if constexpr (Data == Scalar::kFp64) {
      return __builtin_bit_cast(double, 1ULL * words[2 * i + 1] << 32 | words[2 * i]);
    } else if constexpr (Data == Scalar::kFp32) {
      return __builtin_bit_cast(float, words[i]);
    } else {
      float pair[2];
      ptx::unpack<Data>(words[i / 2], pair[0], pair[1]);
      return pair[i % 2];
    }
  }

  template <class Real>
  static HW_INLINE Values of(const Real* values) {
    Values rounded;
    HW_UNROLL
    for (int i = 0; i < divide_up(kBytes, 4); ++i) {
      if constexpr (Data == Scalar::kFp64) {
        rounded.words[i] = __builtin_bit_cast(unsigned long long, values[i / 2]) >> i % 2 * 32;
      } else if constexpr (Data == Scalar::kFp32) {
        rounded.words[i] = __builtin_bit_cast(Word, static_cast<float>(values[i]));
      } else {
        rounded.words[i] = ptx::pack<Data>(values[2 * i], Count > 1 ? values[2 * i + 1] : 0);
      }
    }
    return rounded;
  }
};

// For core/direct_sum.h.
struct DeviceIo {
  template <Scalar Data>
  static HW_INLINE RealOf<Data> load(const void* values, long long index) {
    return load_scalar<Data>(values, index);
  }

  template <Scalar Data>
  static HW_INLINE RealOf<Data> load_if(bool wanted, const char* values, long long index) {
    Values<Data, 1> value;
    value.load_if(wanted, values + index * scalar_bytes(Data));
    return value.get(0);
  }

  static HW_INLINE char* opaque(char* pointer) { return ptx::opaque(pointer); }

  template <Scalar Data, int Count>
  static HW_INLINE void load_if(bool wanted, const char* values, long long index,
                                RealOf<Data>* neighbours) {
    if constexpr (Count == 1) {
      *neighbours = load_if<Data>(wanted, values, index);
    } else {
      Values<Data, Count> run;
      run.load_if(wanted, values + index * scalar_bytes(Data));
      HW_UNROLL
      for (int i = 0; i < Count; ++i) neighbours[i] = run.get(i);
    }
  }

  template <Scalar Data>
  static HW_INLINE void store(void* values, long long index, RealOf<Data> value) {
    store_scalar<Data>(values, index, value);
  }

  template <class Real>
  static HW_INLINE Real root(Real value) {
    return ptx::square_root(value);
  }
};

}  // namespace halfwave
