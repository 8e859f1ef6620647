// Reading and writing fp32, fp16 and bf16 elements as vectors of floats.
#pragma once

#include "kernels/cpu/simd/vector.h"

namespace halfwave::cpu::HALFWAVE_SET {

using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Shorts = uint16_t __attribute__((vector_size(2 * kLanes)));

// kLanes elements as they lie in memory.
template <Scalar E>
using Packed = std::conditional_t<E == Scalar::kFp32, Vector, Shorts>;

template <class To, class From>
HW_INLINE To as(From value) {
  return __builtin_bit_cast(To, value);
}

HW_INLINE Words widen(Shorts shorts) {
#if HALFWAVE_LANES == 16
  return as<Words>(_mm512_maskz_cvtepu16_epi32(0xffff, as<__m256i>(shorts)));
#elif HALFWAVE_LANES == 8
  return as<Words>(_mm256_cvtepu16_epi32(as<__m128i>(shorts)));
#else
  return __builtin_convertvector(shorts, Words);
#endif
}

HW_INLINE Vector from_halves(Shorts halves) {
#if HALFWAVE_LANES == 16
  return _mm512_maskz_cvtph_ps(0xffff, as<__m256i>(halves));
#elif HALFWAVE_LANES == 8
  return _mm256_cvtph_ps(as<__m128i>(halves));
#else
  const Words bits = widen(halves);
  const Words size = bits & 0x7fff;
  const Words normal = (size << 13) + ((127 - 15) << 23);
  const Vector subnormal = __builtin_convertvector(as<Bits>(size), Vector) * 0x1p-24F;
  const Words finite = size < 0x400 ? as<Words>(subnormal) : normal;
  return as<Vector>((size < 0x7c00 ? finite : normal | 0x7f800000) | (bits ^ size) << 16);
#endif
}

HW_INLINE Shorts to_halves(Vector values) {
#if HALFWAVE_LANES == 16
  return as<Shorts>(_mm512_maskz_cvtps_ph(0xffff, values, _MM_FROUND_TO_NEAREST_INT));
#elif HALFWAVE_LANES == 8
  return as<Shorts>(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#else
  const Words bits = as<Words>(values);
  const Words size = bits & 0x7fffffff;
  const Words normal = (size - ((127 - 15) << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  // The last place of 0.5 is fp16's smallest subnormal, so the sum does the rounding.
  const Words subnormal = as<Words>(as<Vector>(size) + 0.5F) - 0x3f000000;
  const Words finite = size < 0x38800000 ? subnormal : normal;
  const Words special = size > 0x7f800000 ? Words{} + 0x7e00 : Words{} + 0x7c00;
  return __builtin_convertvector((size < 0x47800000 ? finite : special) | (bits ^ size) >> 16,
                                 Shorts);
#endif
}

template <Scalar E>
HW_INLINE Vector unpack(Packed<E> packed) {
  if constexpr (E == Scalar::kFp32) return packed;
  if constexpr (E == Scalar::kFp16) return from_halves(packed);
  if constexpr (E == Scalar::kBf16) return as<Vector>(widen(packed) << 16);
}

template <Scalar E>
HW_INLINE Packed<E> pack(Vector values) {
  if constexpr (E == Scalar::kFp32) return values;
  if constexpr (E == Scalar::kFp16) return to_halves(values);
  if constexpr (E == Scalar::kBf16) {
    const Words bits = as<Words>(values);
    const Words rounded = bits + 0x7fff + (bits >> 16 & 1);
    const Bits is_nan = as<Bits>(bits & 0x7fffffff) > 0x7f800000;
    return __builtin_convertvector((is_nan ? bits | 0x400000 : rounded) >> 16, Shorts);
  }
}

#if HALFWAVE_LANES == 8
HW_INLINE __m256i first_lanes(int64_t count) {
  return as<__m256i>(Bits{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<int32_t>(count));
}
#endif

// Up to kLanes elements, and zeros after them. No other memory is touched.
template <Scalar E>
HW_INLINE Vector load_some(const std::byte* from, int64_t count, int64_t stride = 1) {
  Packed<E> packed{};
  if (stride == 1 && count >= kLanes) {
    std::memcpy(&packed, from, sizeof(packed));
    return unpack<E>(packed);
  }
#if HALFWAVE_LANES == 16
  if (stride == 1) {
    const auto mask = static_cast<__mmask16>((1U << count) - 1);
    if constexpr (E == Scalar::kFp32) return _mm512_maskz_loadu_ps(mask, from);
    if constexpr (E != Scalar::kFp32) {
      return unpack<E>(as<Shorts>(_mm256_maskz_loadu_epi16(mask, from)));
    }
  }
#elif HALFWAVE_LANES == 8
  if (stride == 1 && E == Scalar::kFp32) {
    return _mm256_maskload_ps(reinterpret_cast<const float*>(from), first_lanes(count));
  }
#endif
  std::byte gathered[sizeof(packed)]{};
  for (int64_t i = 0; i < std::min<int64_t>(count, kLanes); ++i) {
    std::memcpy(gathered + i * scalar_bytes(E), from + i * stride * scalar_bytes(E),
                scalar_bytes(E));
  }
  std::memcpy(&packed, gathered, sizeof(packed));
  return unpack<E>(packed);
}

template <Scalar E>
HW_INLINE void store_some(std::byte* to, Vector values, int64_t count, int64_t stride = 1) {
  const Packed<E> packed = pack<E>(values);
  if (stride == 1 && count >= kLanes) {
    std::memcpy(to, &packed, sizeof(packed));
    return;
  }
#if HALFWAVE_LANES == 16
  if (stride == 1) {
    const auto mask = static_cast<__mmask16>((1U << count) - 1);
    if constexpr (E == Scalar::kFp32) return _mm512_mask_storeu_ps(to, mask, packed);
    if constexpr (E != Scalar::kFp32) {
      return _mm256_mask_storeu_epi16(to, mask, as<__m256i>(packed));
    }
  }
#elif HALFWAVE_LANES == 8
  if (stride == 1 && E == Scalar::kFp32) {
    return _mm256_maskstore_ps(reinterpret_cast<float*>(to), first_lanes(count), values);
  }
#endif
  std::byte scattered[sizeof(packed)];
  std::memcpy(scattered, &packed, sizeof(packed));
  for (int64_t i = 0; i < std::min<int64_t>(count, kLanes); ++i) {
    std::memcpy(to + i * stride * scalar_bytes(E), scattered + i * scalar_bytes(E),
                scalar_bytes(E));
  }
}

// These three take floats in whole vectors, and so may pass the end of a run. The last vector of a
// long one overlaps the one before, since masked stores are slow on some CPUs.
template <Scalar E>
HW_INLINE void read_run(const std::byte* from, int64_t stride, int64_t count, float* to) {
  constexpr int kBytes = scalar_bytes(E);
  if (stride == 1 && count >= kLanes) {
    const int64_t last = count - kLanes;
    for (int64_t i = 0; i < last; i += kLanes)
      store(to + i, load_some<E>(from + i * kBytes, kLanes));
    return store(to + last, load_some<E>(from + last * kBytes, kLanes));
  }
  for (int64_t i = 0; i < count; i += kLanes)
    store(to + i, load_some<E>(from + i * stride * kBytes, count - i, stride));
}

template <Scalar E>
HW_INLINE void write_run(const float* from, int64_t count, std::byte* to, int64_t stride) {
  constexpr int kBytes = scalar_bytes(E);
  if (stride == 1 && count >= kLanes) {
    const int64_t last = count - kLanes;
    for (int64_t i = 0; i < last; i += kLanes)
      store_some<E>(to + i * kBytes, load(from + i), kLanes);
    return store_some<E>(to + last * kBytes, load(from + last), kLanes);
  }
  for (int64_t i = 0; i < count; i += kLanes)
    store_some<E>(to + i * stride * kBytes, load(from + i), count - i, stride);
}

HW_INLINE void clear_run(float* to, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) store(to + i, Vector{});
}

// Calls function.operator()<element>().
template <class Function>
HW_INLINE void with_element(Scalar element, const Function& function) {
  if (element == Scalar::kFp32) return function.template operator()<Scalar::kFp32>();
  if (element == Scalar::kFp16) return function.template operator()<Scalar::kFp16>();
  function.template operator()<Scalar::kBf16>();
}

}  // namespace halfwave::cpu::HALFWAVE_SET
