#include "kernels/dense/calls.h"

#include <bit>
#include <span>

#include "kernels/core/fragments.h"
#include "kernels/core/source_text.h"

namespace halfwave {
namespace {

template <class... Numbers>
std::vector<int> numbers(Numbers... all) {
  return {static_cast<int>(all)...};
}

// Binding every field by name stops compiling when one is added.
std::vector<int> fields_of(const DenseShape& shape) {
  const auto& [step, operand, data, run, fft_rows, fft_columns, rows, columns, spacing, repeats,
               channels_last, vector, quads, terms] = shape;
  return numbers(step, operand, data, run, fft_rows, fft_columns, rows, columns, spacing, repeats,
                 channels_last, vector, quads, terms);
}

std::vector<int> fields_of(const ProductShape& shape) {
  const auto& [product, operand, warp_row_blocks, warps_down, warps_across, channels, sums_outside,
               reads_left_once, depth] = shape;
  const auto& [taps, stride, dilation, before, inputs, outputs] = depth;
  return numbers(product, operand, warp_row_blocks, warps_down, warps_across, channels,
                 sums_outside, reads_left_once, taps, stride, dilation, before, inputs, outputs);
}

std::string kernel_text(const std::string& arguments, int threads, int registers,
                        const std::string& statement) {
  const int blocks = std::clamp(65536 / (threads * registers), 1, std::min(1024 / threads, 16));
  return "extern \"C\" __global__ void __launch_bounds__(" + std::to_string(threads) + ", " +
         std::to_string(blocks) + ")\nhalfwave_kernel(const __grid_constant__ " + arguments +
         " arguments) { ptx::await_earlier_kernel(); " + statement + "; }\n";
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

std::string transform_source(const TransformKernel& kernel, const std::string& statement) {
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
    return array_text(name,
                      shape.is_forward()
                          ? fragments(frequencies, samples, height, shape.operand, entry)
                          : fragments(samples, frequencies, height, shape.operand, transposed));
  };
  constexpr int kSpareRegisters = 56;
  // A warp holds a quad's warp tiles: of the half spectrum in the FFT, and else of the whole one.
  const int in_registers =
      scalar_bytes(shape.operand) / 2 *
      (shape.is_forward() ? shape.columns + shape.rows / 2 : shape.fft_columns * 5 / 4);
  return kStartsEarly + "#include \"kernels/dense/transform.cuh\"\nusing namespace halfwave;\n" +
         constant_text("DenseShape", fields_of(shape)) +
         table("rows", 16 * shape.warp_tiles(), shape.rows, 16, rows) +
         table("columns", shape.fft_columns, shape.columns, 8, columns) +
         array_text("twiddles", twiddle_words(shape, matrices)) +
         kernel_text(
             "DenseArguments", shape.threads(),
             round_up(in_registers + (shape.keeps_sums() ? shape.fft_columns : 0) + kSpareRegisters,
                      8),
             statement);
}

KernelCall scales_call(int variant, const std::string& function, int threads, int64_t blocks) {
  return {.family = "dense scales",
          .variant = {variant},
          .source =
              [=] {
                return kStartsEarly +
                       "#include \"kernels/dense/scales.cuh\"\n"
                       "using namespace halfwave;\n" +
                       kernel_text("ScaleArguments", threads, 64, function + "(arguments)");
              },
          .threads = threads,
          .shared_bytes = threads / 32 * int{sizeof(Checksum)},
          .blocks = blocks,
          .starts_early = true};
}

}  // namespace

KernelCall transform_call(const TransformKernel& kernel, int64_t blocks) {
  const DenseLayout& layout = kernel.layout;
  std::vector<int> variant = fields_of(kernel.shape);
  for (const int number : numbers(layout.rows.first, layout.rows.step, layout.columns.first,
                                  layout.columns.step, layout.mirrored)) {
    variant.push_back(number);
  }
  return {.family = "dense transform",
          .variant = std::move(variant),
          .source =
              [kernel] {
                return transform_source(
                    kernel, "DenseTransform<kShape>(arguments, {rows, columns, twiddles}).run()");
              },
          .threads = kernel.shape.threads(),
          .shared_bytes = kernel.shape.shared_bytes(),
          .blocks = blocks,
          .starts_early = true};
}

KernelCall refresh_call(const TransformKernel& kernel) {
  KernelCall call = transform_call(kernel, kRefreshBlocks);
  call.family = "dense refresh";
  call.source = [kernel] {
    return transform_source(kernel,
                            "refresh_filters<kShape>(arguments, {rows, columns, twiddles})");
  };
  return call;
}

KernelCall product_call(const ProductShape& shape, int64_t blocks) {
  const auto source = [shape] {
    const int registers = shape.parts() > 1 ? 255 : 128;
    return kStartsEarly + "#include \"kernels/dense/product.cuh\"\nusing namespace halfwave;\n" +
           constant_text("ProductShape", fields_of(shape)) +
           kernel_text("ProductArguments", shape.threads(), registers,
                       "DenseProduct<kShape>(arguments).run()");
  };
  return {.family = "dense product",
          .variant = fields_of(shape),
          .source = source,
          .threads = shape.threads(),
          .shared_bytes = shape.shared_bytes(),
          .blocks = blocks,
          .starts_early = true};
}

KernelCall measure_call(Scalar data, int64_t blocks) {
  const int number = static_cast<int>(data);
  return scales_call(number, "measure<Scalar(" + std::to_string(number) + ")>",
                     ScaleArguments::kMeasureThreads, blocks);
}

KernelCall balance_call(int64_t groups) {
  return scales_call(-1, "balance", ScaleArguments::kBalanceThreads, groups);
}

}  // namespace halfwave
