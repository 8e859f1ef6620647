// The check and the repair of a result on the CPU, whichever engine made it. All the tensors have
// one type, and no gate is applied to them.
#pragma once

#include <bit>

#include "kernels/core/repair.h"
#include "kernels/cpu/instruction_set.h"

namespace halfwave::cpu {

struct Workers {
  const InstructionSet& set;
  Threads threads;
};

// Both write every flag, and return whether any is set.
bool check_blocks(const Check& check, Scalar element, const Workers& workers);
bool check_filters(const Check& check, Scalar element, const Workers& workers);

void sum_flagged(const DirectSum& sum, Scalar element, const Workers& workers);

// For core/direct_sum.h.
struct HostIo {
  template <Scalar Element>
  static RealOf<Element> load(const void* values, int64_t index) {
    if constexpr (scalar_bytes(Element) > 2) {
      return static_cast<const RealOf<Element>*>(values)[index];
    } else {
      const uint32_t half = static_cast<const uint16_t*>(values)[index];
      if (Element == Scalar::kBf16) return std::bit_cast<float>(half << 16);
      const uint32_t size = half & 0x7fff;
      const uint32_t rebased = (size << 13) + ((size < 0x7c00 ? 127 - 15 : 255 - 31) << 23);
      const float value =
          size < 0x400 ? static_cast<float>(size) * 0x1p-24F : std::bit_cast<float>(rebased);
      return half == size ? value : -value;
    }
  }

  template <Scalar Element>
  static RealOf<Element> load_if(bool wanted, const void* values, int64_t index) {
    return wanted ? load<Element>(values, index) : 0;
  }

  static char* opaque(char* pointer) { return pointer; }

  template <Scalar Element, int Count>
  static void load_if(bool wanted, const void* values, int64_t index, RealOf<Element>* neighbours) {
    for (int i = 0; i < Count; ++i) neighbours[i] = load_if<Element>(wanted, values, index + i);
  }

  template <Scalar Element>
  static void store(void* values, int64_t index, RealOf<Element> value) {
    if constexpr (scalar_bytes(Element) > 2) {
      static_cast<RealOf<Element>*>(values)[index] = value;
    } else {
      const std::array<float, kMostLanes> run{value};
      kPortable.write(Element, run.data(), 1, static_cast<std::byte*>(values) + 2 * index, 1);
    }
  }

  template <class Real>
  static Real root(Real value) {
    return std::sqrt(value);
  }

  // Some samples of a row. Zeros may follow them, up to a whole vector.
  template <Scalar Element>
  static void read(const InstructionSet& set, const SumTensor& tensor, int64_t offset,
                   int64_t stride, int count, RealOf<Element>* to) {
    if (Element != Scalar::kFp64 && stride == 1) {
      const auto* from =
          static_cast<const std::byte*>(tensor.data) + offset * scalar_bytes(Element);
      return set.read(Element, from, 1, count, reinterpret_cast<float*>(to));
    }
    for (int i = 0; i < count; ++i) to[i] = load<Element>(tensor.data, offset + i * stride);
  }
};

// Calls function.operator()<format>(), with that of tensors of this type.
template <class Function>
auto with_format(Scalar element, Function function) {
  const auto call = [&]<Scalar E>() { return function.template operator()<SumFormat{E, E, E}>(); };
  if (element == Scalar::kFp64) return call.template operator()<Scalar::kFp64>();
  if (element == Scalar::kFp32) return call.template operator()<Scalar::kFp32>();
  if (element == Scalar::kFp16) return call.template operator()<Scalar::kFp16>();
  return call.template operator()<Scalar::kBf16>();
}

}  // namespace halfwave::cpu
