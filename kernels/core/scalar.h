// How the kernels hold numbers. Compiled for host and device.
#pragma once

#include "kernels/core/arithmetic.h"

namespace halfwave {

using Word = unsigned;

// How numbers are held. kSplit is a pair of fp16 values whose sum has 22 bits.
enum class Scalar : unsigned char { kFp16, kBf16, kFp32, kSplit, kFp64 };

constexpr int scalar_bytes(Scalar scalar) {
  if (scalar == Scalar::kFp64) return 8;
  return scalar == Scalar::kFp16 || scalar == Scalar::kBf16 ? 2 : 4;
}

// The type in which elements of a tensor are summed.
template <Scalar Element>
struct SumType {
  using Real = float;
};
template <>
struct SumType<Scalar::kFp64> {
  using Real = double;
};
template <Scalar Element>
using RealOf = typename SumType<Element>::Real;

// Of a fragment's `remaining` words, those that a lane moves with its next instruction.
constexpr int fragment_run(int remaining) { return remaining >= 4 ? 4 : remaining >= 2 ? 2 : 1; }

}  // namespace halfwave
