#include "kernels/fft/plan.h"

#include <numbers>

#include "kernels/core/tables.h"

namespace halfwave {

HALFWAVE_MEMBERS(FftStage, radix, vector, pitch, reads_runs, writes_runs)
HALFWAVE_MEMBERS(FftPass, stages, stage, later, inner, source, operand, result, columns, repeats,
                 column_pitch, warps, blocks)

namespace {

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

std::string all_tables(const FftPass& pass) {
  std::vector<Word> tables;
  for (int i = 0; i < 2 * pass.stages; ++i) {
    const std::vector<Word> table = table_of(pass.stage[i / 2], pass.operand, i % 2 == 1);
    tables.insert(tables.end(), table.begin(), table.end());
  }
  return table_text("tables", tables);
}

}  // namespace

KernelCall fft_call(const FftPass& pass, int64_t items) {
  return {.name = "halfwave_fft_pass",
          .header = "kernels/fft/kernel.cuh",
          .arguments_type = "FftArguments",
          .body = "Butterflies<kShape, 0>::run(arguments, tables)",
          .shape_type = "FftPass",
          .shape = fields(pass),
          .tables = [pass] { return all_tables(pass); },
          .threads = pass.threads(),
          .blocks_per_multiprocessor = pass.blocks_per_multiprocessor,
          .shared_bytes = pass.shared_bytes(),
          .blocks = divide_up(items * pass.columns_an_item(), pass.columns)};
}

}  // namespace halfwave
