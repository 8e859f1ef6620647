#include "kernels/fft/launch.h"

#include <numbers>

#include "kernels/core/fragments.h"
#include "kernels/core/source_text.h"

namespace halfwave {
namespace {

// Binding every field by name stops compiling when one is added.
std::vector<int> fields_of(const FftPass& pass) {
  std::vector<int> fields;
  fields.reserve(32);
  const auto add = [&](auto... values) { (fields.push_back(static_cast<int>(values)), ...); };
  const auto& [stages, stage, later, inner, source, operand, result, columns, repeats, column_pitch,
               warps, blocks] = pass;
  add(stages);
  for (const auto& [radix, vector, pitch, reads_runs, writes_runs] : stage)
    add(radix, vector, pitch, reads_runs, writes_runs);
  add(later, inner, source, operand, result, columns, repeats, column_pitch, warps, blocks);
  return fields;
}

// Rows and columns are each point's real and imaginary part in turn.
std::vector<Word> table_of(const FftStage& stage, Scalar operand, bool inverse) {
  const int size = 8 * stage.blocks();
  return fragments(size, size, 8, operand, [&](int row, int column) {
    const int frequency = stage.point(stage.writes_runs, row % 8 / 2, row / 8);
    const int position = stage.point(stage.reads_runs, column % 8 / 2, column / 8);
    if (frequency >= stage.radix || position >= stage.radix) return 0.0;
    const double turns =
        (inverse ? 1.0 : -1.0) * (frequency * position % stage.radix) / stage.radix;
    return std::cos(2 * std::numbers::pi * (turns + (column % 2 - row % 2) / 4.0));
  });
}

}  // namespace

std::string fft_source(const FftPass& pass) {
  std::vector<Word> tables;
  for (int i = 0; i < 2 * pass.stages; ++i) {
    const std::vector<Word> table = table_of(pass.stage[i / 2], pass.operand, i % 2 == 1);
    tables.insert(tables.end(), table.begin(), table.end());
  }
  return "#include \"kernels/fft/kernel.cuh\"\nusing namespace halfwave;\n" +
         constant_text("FftPass", fields_of(pass)) + array_text("tables", tables) +
         "extern \"C\" __global__ void __launch_bounds__(" + std::to_string(pass.threads()) + ", " +
         std::to_string(pass.blocks_per_multiprocessor) +
         ") halfwave_kernel(const __grid_constant__ FftArguments arguments) {\n"
         "  Butterflies<kShape, 0>::run(arguments, tables);\n}\n";
}

KernelCall fft_call(const FftPass& pass, int64_t items) {
  return {.family = "fft",
          .variant = fields_of(pass),
          .source = [pass] { return fft_source(pass); },
          .threads = pass.threads(),
          .shared_bytes = pass.shared_bytes(),
          .blocks = divide_up(items * pass.columns_an_item(), pass.columns)};
}

}  // namespace halfwave
