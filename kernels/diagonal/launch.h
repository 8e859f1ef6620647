// The launch of the diagonal kernel.
#pragma once

#include "kernels/core/device.h"
#include "kernels/core/kernel_call.h"
#include "kernels/diagonal/shape.h"

namespace halfwave {

HALFWAVE_MEMBERS(DiagonalShape, size, result, transposed)

inline KernelCall diagonal_call(DiagonalShape shape, const DiagonalArguments& arguments,
                                const Device& device) {
  return {.name = "halfwave_diagonal",
          .header = "kernels/diagonal/kernel.cuh",
          .arguments_type = "DiagonalArguments",
          .body = "Diagonal<kShape>(arguments).run()",
          .shape_type = "DiagonalShape",
          .shape = fields(shape),
          .threads = shape.threads(),
          // On sm_80, three transposed blocks would spill.
          .blocks_per_multiprocessor = shape.transposed && device.architecture < 90 ? 2 : 3,
          .shared_bytes = shape.shared_bytes(),
          .blocks = int64_t{arguments.filter_groups(shape)} * arguments.row_groups(shape)};
}

}  // namespace halfwave
