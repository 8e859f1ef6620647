// The line kernels' entry points.
#include "kernels/line/launch.h"

namespace halfwave {

HALFWAVE_MEMBERS(LineFormat, data, halves, aligned, reversed, tiled, spectra, wraps, gates, spaced,
                 padded, strided, channels_last, paired)
HALFWAVE_MEMBERS(ChannelTransposeShape, words, blocks)
HALFWAVE_MEMBERS(LineInRegisters, filter, twiddles, down, across, warp_group)
HALFWAVE_MEMBERS(LineShape, backward, makes_result, makes_grad_taps, swapped, levels, operand,
                 source, result, input, taps, grad_taps, group_warps, down, across, warp_groups,
                 blocks, in_registers, fetches_late, rereads_tables, prefetches, transpose)
HALFWAVE_MEMBERS(LinePeaksShape, line)
HALFWAVE_MEMBERS(LinePassShape, is_forward, operand, line, radix, row_points, splits_table, warps,
                 blocks, fetches_late, transpose, levels)

KernelCall line_call(const LineShape& shape, int64_t blocks) {
  return {
      .name = shape.backward ? "halfwave_line_backward" : "halfwave_line_forward",
      .header = "kernels/line/kernel.cuh",
      .arguments_type = "LineArguments",
      .body = "LineConvolution<kShape>(arguments).run()",
      .shape_type = "LineShape",
      .shape = fields(shape),
      .threads = shape.threads(),
      .blocks_per_multiprocessor = shape.blocks_per_multiprocessor,
      .cluster = shape.transpose.blocks,
      .shared_bytes = shape.shared_bytes(),
      // The largest transforms take long, and gain more from read-only loads.
      .starts_early = shape.group_warps < 16 || shape.source.spectra || shape.transpose.words > 0,
      .blocks = blocks};
}

KernelCall line_call(const LinePeaksShape& shape, int64_t blocks) {
  return {.name = "halfwave_line_peaks",
          .header = "kernels/line/peaks.cuh",
          .arguments_type = "LineArguments",
          .body = "LinePeaks<kShape>(arguments).run()",
          .shape_type = "LinePeaksShape",
          .shape = fields(shape),
          .threads = shape.threads(),
          .blocks_per_multiprocessor = 2,
          .shared_bytes = shape.shared_bytes(),
          .starts_early = true,
          .blocks = blocks};
}

KernelCall line_levels_call(int64_t blocks) {
  return {.name = "halfwave_line_levels",
          .header = "kernels/line/levels.cuh",
          .arguments_type = "LineArguments",
          .body = "join_line_levels(arguments)",
          .threads = 32,
          .starts_early = true,
          .blocks = blocks};
}

KernelCall line_call(const LinePassShape& shape, int64_t blocks) {
  return {.name = shape.is_forward ? "halfwave_line_fft_pass" : "halfwave_line_ifft_pass",
          .header = "kernels/line/pass.cuh",
          .arguments_type = "LineArguments",
          .body = "LinePass<kShape>(arguments).run()",
          .shape_type = "LinePassShape",
          .shape = fields(shape),
          .threads = shape.threads(),
          .blocks_per_multiprocessor = shape.blocks_per_multiprocessor,
          .cluster = shape.transpose.blocks,
          .shared_bytes = shape.shared_bytes(),
          .starts_early = true,
          .blocks = blocks};
}

}  // namespace halfwave
