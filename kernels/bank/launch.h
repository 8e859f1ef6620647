// The filter bank's two launches.
#pragma once

#include <algorithm>
#include <string>

#include "kernels/bank/shape.h"
#include "kernels/core/device.h"
#include "kernels/core/kernel_call.h"
#include "kernels/core/source_text.h"

namespace halfwave {

inline std::string filter_spectra_source() {
  return R"(#include "kernels/bank/kernel.cuh"
extern "C" __global__ void __launch_bounds__(halfwave::BankShape::of_filters().threads())
halfwave_kernel(const __grid_constant__ halfwave::FilterArguments arguments) {
  halfwave::transform_filters(arguments);
})";
}

inline std::string bank_source(BankShape shape) {
  const auto scalar = [](Scalar value) {
    return "halfwave::Scalar(" + std::to_string(static_cast<int>(value)) + "), ";
  };
  return kStartsEarly + R"(#include "kernels/bank/kernel.cuh"
constexpr halfwave::BankShape kShape{)" +
         scalar(shape.operand) + scalar(shape.result) + (shape.real ? "true, " : "false, ") +
         (shape.power ? "true, " : "false, ") + std::to_string(shape.warp_groups) + ", " +
         std::to_string(shape.chunk) + ", " + std::to_string(shape.store_buffers) + R"(};
extern "C" __global__ void __launch_bounds__(kShape.threads(), 1)
halfwave_kernel(const __grid_constant__ halfwave::BankArguments arguments) {
  halfwave::ptx::await_earlier_kernel();
  halfwave::BankConvolution<kShape>(arguments).run();
})";
}

inline KernelCall filter_spectra_call(const FilterArguments& arguments) {
  constexpr BankShape kShape = BankShape::of_filters();
  return {.family = "filter spectra",
          .variant = {},
          .source = filter_spectra_source,
          .threads = kShape.threads(),
          .shared_bytes = 4 * (kShape.fft_words() + 2 * kShape.kPoints),
          .blocks = divide_up(arguments.filters.count, kShape.warps())};
}

// With the largest chunks that the card's shared memory allows. A third warp group would fit an
// H100, but spills, and is slower.
inline BankShape fitted(BankShape shape, const Device& device) {
  const auto fits = [&] { return shape.shared_bytes() <= device.shared_bytes_per_block; };
  shape.store_buffers = 2;
  if (device.architecture < 90 || !fits()) shape.store_buffers = 1;
  if (!fits()) shape.warp_groups = 1;
  do ++shape.chunk;
  while (fits());
  --shape.chunk;
  return shape;
}

// A block takes all of a multiprocessor's registers, and stays for the whole launch.
inline int bank_blocks(BankShape shape, const BankArguments& arguments, const Device& device) {
  return static_cast<int>(std::min<long long>(arguments.tasks(shape), device.multiprocessors));
}

inline KernelCall bank_call(BankShape shape, const BankArguments& arguments) {
  return {.family = "bank",
          .variant = {static_cast<int>(shape.operand), static_cast<int>(shape.result), shape.real,
                      shape.power, shape.warp_groups, shape.chunk, shape.store_buffers},
          .source = [shape] { return bank_source(shape); },
          .threads = shape.threads(),
          .shared_bytes = shape.shared_bytes(),
          .blocks = arguments.blocks,
          .starts_early = true};
}

}  // namespace halfwave
