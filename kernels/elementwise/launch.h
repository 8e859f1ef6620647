// The launches of the elementwise kernels.
#pragma once

#include <numeric>

#include "kernels/core/format.h"
#include "kernels/core/kernel_call.h"
#include "kernels/elementwise/shape.h"

namespace halfwave {

// Both formats are fp64, for Real double, or each is fp32, fp16 or bf16, for Real float.
inline KernelCall round_call(Format source, Format result, int64_t count) {
  const bool doubles = source == kFp64;
  return {.name = doubles ? "halfwave_round_fp64" : "halfwave_round",
          .header = "kernels/elementwise/round.cuh",
          .arguments_type = doubles ? "RoundingArguments<double>" : "RoundingArguments<float>",
          .body = "round_values<kShape.source, kShape.result>(arguments)",
          .shape_type = "RoundShape",
          .shape = fields(scalar_of(source), scalar_of(result)),
          .threads = RoundShape::kThreads,
          .blocks = divide_up(count, RoundShape::kThreads * RoundShape::kValuesPerThread)};
}

inline KernelCall sum_call(const SumArguments& arguments) {
  return {.name = "halfwave_sum_slices",
          .header = "kernels/elementwise/sum.cuh",
          .arguments_type = "SumArguments",
          .body = "sum_slices(arguments)",
          .threads = SumArguments::kThreads,
          .starts_early = true,
          .blocks = divide_up<int64_t>(arguments.count, SumArguments::kBlockValues)};
}

inline KernelCall transpose_call(const TransposeArguments& arguments, int element, int64_t items) {
  const auto widest = [&](const TransposeArguments::Matrices& matrices, int length) {
    const auto start = static_cast<int>(reinterpret_cast<uintptr_t>(matrices.data) % 16) / element;
    return static_cast<int>(
        std::gcd(start | length | matrices.item_stride | matrices.row_stride, 16 / element));
  };
  const TransposeShape shape{element, widest(arguments.source, arguments.columns),
                             widest(arguments.result, arguments.rows)};
  return {.name = "halfwave_transpose",
          .header = "kernels/elementwise/transpose.cuh",
          .arguments_type = "TransposeArguments",
          .body = "transpose<kShape>(arguments)",
          .shape_type = "TransposeShape",
          .shape = fields(shape.element, shape.read, shape.written),
          .threads = TransposeShape::kThreads,
          .shared_bytes = TransposeShape::kSide * shape.pitch() * element,
          .starts_early = true,
          .blocks = items * arguments.tiles_down.value * arguments.tiles_across.value};
}

}  // namespace halfwave
