#include "kernels/dense/launch.h"

#include <bit>

#include "kernels/core/tables.h"

namespace halfwave {

HALFWAVE_MEMBERS(DenseShape, step, operand, data, run, fft_rows, fft_columns, rows, columns,
                 spacing, repeats, channels_last, vector, quads, terms, levels)
HALFWAVE_MEMBERS(DenseDepth, taps, stride, dilation, before, inputs, outputs)
HALFWAVE_MEMBERS(ProductShape, product, operand, warp_row_blocks, warps_down, warps_across,
                 channels, sums_outside, reads_left_once, depth)

namespace {

// How many blocks a multiprocessor holds, if their threads take so many registers.
int resident_blocks(int threads, int registers) {
  return std::clamp(65536 / (threads * registers), 1, std::min(1024 / threads, 16));
}

// As an Accumulator: the cosines of a lane's two columns, and then their sines.
std::vector<Word> twiddle_words(const DenseShape& shape, const DenseMatrices& matrices) {
  std::vector<Word> words;
  const int blocks = shape.columns / 8;
  for (int i = 0; shape.spacing > 0 && i < shape.warp_tiles() * blocks * 128; ++i) {
    const int lane = i / 4 % 32;
    const int frequency = std::min(i / 128 / blocks * 8 + lane / 4, shape.fft_rows / 2 - 1);
    const int column = i / 128 % blocks * 8 + lane % 4 * 2 + i % 2;
    const std::complex<double> twiddle = matrices.twiddles[frequency * shape.columns + column];
    const double sine = shape.is_forward() ? twiddle.imag() : -twiddle.imag();
    words.push_back(std::bit_cast<Word>(static_cast<float>(i % 4 < 2 ? twiddle.real() : sine)));
  }
  words.resize(std::max<size_t>(words.size(), 1));
  return words;
}

std::string all_tables(const TransformKernel& kernel) {
  const DenseShape& shape = kernel.shape;
  const DenseMatrices matrices(kernel.layout);
  // A warp tile has 8 real parts, then their imaginary parts.
  const auto rows = [&](int slot, int row) {
    const int frequency = slot / 16 * 16 + 2 * (slot % 8) + slot % 16 / 8;
    return frequency < shape.fft_rows && row < shape.rows ? matrices.rows(frequency, row) : 0.0;
  };
  const auto columns = [&](int frequency, int column) {
    return matrices.columns(frequency, column);
  };
  const auto table = [&](const char* name, int frequencies, int samples, int height, auto entry) {
    const auto transposed = [&](int sample, int frequency) { return entry(frequency, sample); };
    return table_text(name,
                      shape.is_forward()
                          ? fragments(frequencies, samples, height, shape.operand, entry)
                          : fragments(samples, frequencies, height, shape.operand, transposed));
  };
  return table("rows", 16 * shape.warp_tiles(), shape.rows, 16, rows) +
         table("columns", shape.fft_columns, shape.columns, 8, columns) +
         table_text("twiddles", twiddle_words(shape, matrices));
}

int registers_of(const DenseShape& shape) {
  constexpr int kSpare = 56;
  // A warp holds a quad's warp tiles: of the half spectrum in the FFT, and else of the whole one.
  const int spectra =
      scalar_bytes(shape.operand) / 2 *
      (shape.is_forward() ? shape.columns + shape.rows / 2 : shape.fft_columns * 5 / 4);
  return round_up(spectra + (shape.keeps_sums() ? shape.fft_columns : 0) + kSpare, 8);
}

KernelCall scales_call(std::string_view name, std::string_view body, int threads, int64_t blocks) {
  return {.name = name,
          .header = "kernels/dense/scales.cuh",
          .arguments_type = "ScaleArguments",
          .body = body,
          .threads = threads,
          .blocks_per_multiprocessor = resident_blocks(threads, 64),
          .shared_bytes = threads / 32 * int{sizeof(Checksum)},
          .starts_early = true,
          .blocks = blocks};
}

}  // namespace

KernelCall transform_call(const TransformKernel& kernel, int64_t blocks) {
  constexpr std::array kNames{"halfwave_dense_fft", "halfwave_dense_fft_filters",
                              "halfwave_dense_ifft", "halfwave_dense_ifft_products",
                              "halfwave_dense_ifft_filters"};
  const auto& [shape, layout] = kernel;
  return {.name = kNames[static_cast<size_t>(shape.step)],
          .header = "kernels/dense/transform.cuh",
          .arguments_type = "DenseArguments",
          .body = "DenseTransform<kShape>(arguments, {rows, columns, twiddles}).run()",
          .shape_type = "DenseShape",
          .shape = fields(shape),
          .key = fields(layout.rows.first, layout.rows.step, layout.columns.first,
                        layout.columns.step, layout.mirrored),
          .tables = [kernel] { return all_tables(kernel); },
          .threads = shape.threads(),
          .blocks_per_multiprocessor = resident_blocks(shape.threads(), registers_of(shape)),
          .shared_bytes = shape.shared_bytes(),
          .starts_early = true,
          .blocks = blocks};
}

KernelCall refresh_call(const TransformKernel& kernel) {
  KernelCall call = transform_call(kernel, kRefreshBlocks);
  call.name = "halfwave_dense_refresh_filters";
  call.body = "refresh_filters<kShape>(arguments, {rows, columns, twiddles})";
  return call;
}

KernelCall product_call(const ProductShape& shape, int64_t blocks) {
  return {
      .name = "halfwave_dense_product",
      .header = "kernels/dense/product.cuh",
      .arguments_type = "ProductArguments",
      .body = "DenseProduct<kShape>(arguments).run()",
      .shape_type = "ProductShape",
      .shape = fields(shape),
      .threads = shape.threads(),
      .blocks_per_multiprocessor = resident_blocks(shape.threads(), shape.parts() > 1 ? 255 : 128),
      .shared_bytes = shape.shared_bytes(),
      .starts_early = true,
      .blocks = blocks};
}

KernelCall levels_call(int64_t blocks, bool volume) {
  return {
      .name = "halfwave_dense_levels",
      .header = "kernels/dense/levels.cuh",
      .arguments_type = "LevelArguments",
      .body = volume ? "DenseLevels<true>(arguments).run()" : "DenseLevels<false>(arguments).run()",
      .key = {volume},
      .threads = 32 * LevelArguments::kRows,
      .shared_bytes = 32 * LevelArguments::kRows * LevelArguments::kRows * int{sizeof(double)},
      .starts_early = true,
      .blocks = blocks};
}

KernelCall measure_call(Scalar data, int64_t blocks) {
  KernelCall call = scales_call("halfwave_dense_measure", "measure<kShape.data>(arguments)",
                                ScaleArguments::kMeasureThreads, blocks);
  call.shape_type = "MeasureShape";
  call.shape = fields(data);
  return call;
}

KernelCall balance_call(int64_t groups) {
  return scales_call("halfwave_dense_balance", "balance(arguments)",
                     ScaleArguments::kBalanceThreads, groups);
}

}  // namespace halfwave
