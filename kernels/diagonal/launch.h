#pragma once

#include <string>

#include "kernels/core/kernel_call.h"
#include "kernels/diagonal/shape.h"

namespace halfwave {

// Defines `halfwave_kernel`, which takes DiagonalArguments. On sm_80, three transposed blocks would
// spill.
inline std::string diagonal_source(DiagonalShape shape) {
  std::string source = R"(#include "kernels/diagonal/kernel.cuh"
constexpr halfwave::DiagonalShape kShape{)";
  source += std::to_string(shape.size) + ", halfwave::Scalar(" +
            std::to_string(static_cast<int>(shape.result)) +
            (shape.transposed ? "), true" : "), false");
  return source + R"(};
extern "C" __global__ void __launch_bounds__(kShape.threads(), kShape.transposed && __CUDA_ARCH__ < 900 ? 2 : 3)
halfwave_kernel(const __grid_constant__ halfwave::DiagonalArguments arguments) {
  halfwave::Diagonal<kShape>(arguments).run();
})";
}

inline KernelCall diagonal_call(DiagonalShape shape, const DiagonalArguments& arguments) {
  return {.family = "diagonal",
          .variant = {shape.size, static_cast<int>(shape.result), shape.transposed},
          .source = [shape] { return diagonal_source(shape); },
          .threads = shape.threads(),
          .shared_bytes = shape.shared_bytes(),
          .blocks = int64_t{arguments.filter_groups(shape)} * arguments.row_groups(shape)};
}

}  // namespace halfwave
