// The filter bank's two launches.
#pragma once

#include <algorithm>

#include "kernels/bank/shape.h"
#include "kernels/core/device.h"
#include "kernels/core/kernel_call.h"

namespace halfwave {

HALFWAVE_MEMBERS(BankShape, operand, result, real, power, levels, warp_groups, chunk, store_buffers)

inline KernelCall filter_spectra_call(const FilterArguments& arguments) {
  constexpr BankShape kShape = BankShape::of_filters();
  return {.name = "halfwave_bank_filters",
          .header = "kernels/bank/kernel.cuh",
          .arguments_type = "FilterArguments",
          .body = "transform_filters(arguments)",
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
  return {.name = "halfwave_bank",
          .header = "kernels/bank/kernel.cuh",
          .arguments_type = "BankArguments",
          .body = "BankConvolution<kShape>(arguments).run()",
          .shape_type = "BankShape",
          .shape = fields(shape),
          .threads = shape.threads(),
          .blocks_per_multiprocessor = 1,
          .shared_bytes = shape.shared_bytes(),
          .starts_early = true,
          .blocks = arguments.blocks};
}

}  // namespace halfwave
