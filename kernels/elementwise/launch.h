#pragma once

#include <string>

#include "kernels/core/format.h"
#include "kernels/core/kernel_call.h"
#include "kernels/elementwise/shape.h"
#include "kernels/plane/shape.h"

namespace halfwave {

// Defines `halfwave_kernel`, which takes RoundingArguments. Both formats are fp64, for Real double,
// or each is fp32, fp16 or bf16, for Real float.
inline std::string round_source(Format source, Format result) {
  const auto scalar = [](Format format) {
    return format == kFp16 ? "kFp16" : format == kBf16 ? "kBf16" : "kFp32";
  };
  return std::string("using Real = ") + (source == kFp64 ? "double" : "float") + R"(;
#include "kernels/elementwise/round.cuh"
using enum halfwave::Scalar;
extern "C" __global__ void halfwave_kernel(halfwave::RoundingArguments<Real> arguments) {
  halfwave::round_values<Real, )" +
         scalar(source) + ", " + scalar(result) + ">(arguments);\n}";
}

inline KernelCall round_call(Format source, Format result, int64_t count) {
  return {.family = "round",
          .variant = {source.mantissa_bits, result.mantissa_bits},
          .source = [=] { return round_source(source, result); },
          .threads = RoundShape::kThreads,
          .blocks = divide_up(count, RoundShape::kThreads * RoundShape::kValuesPerThread)};
}

}  // namespace halfwave
