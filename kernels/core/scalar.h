// How the kernels hold numbers. Compiled for host and device.
#pragma once

#include "kernels/core/arithmetic.h"

namespace halfwave {

using Word = unsigned;

// How numbers are held. kSplit is a pair of fp16 values whose sum has 22 bits.
enum class Scalar : unsigned char { kFp16, kBf16, kFp32, kSplit };

constexpr int scalar_bytes(Scalar scalar) {
  return scalar == Scalar::kFp16 || scalar == Scalar::kBf16 ? 2 : 4;
}

// Of a fragment's `remaining` words, those that a lane moves with its next instruction.
constexpr int fragment_run(int remaining) { return remaining >= 4 ? 4 : remaining >= 2 ? 2 : 1; }

}  // namespace halfwave
