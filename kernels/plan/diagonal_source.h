#pragma once

#include <string>

#include "kernels/plan/diagonal_shape.h"

namespace halfwave {

// Defines `halfwave_kernel`, which takes DiagonalArguments.
inline std::string diagonal_source(DiagonalShape shape) {
  std::string source = R"(#include "kernels/cuda/device/diagonal_kernel.cuh"
constexpr halfwave::DiagonalShape kShape{)";
  source += std::to_string(shape.size) + ", halfwave::Scalar(" +
            std::to_string(static_cast<int>(shape.result));
  return source + R"()};
extern "C" __global__ void __launch_bounds__(kShape.threads(), 3)
halfwave_kernel(const __grid_constant__ halfwave::DiagonalArguments arguments) {
  halfwave::Diagonal<kShape.size, kShape.result>(arguments).run();
})";
}

}  // namespace halfwave
