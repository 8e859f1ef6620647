#include "kernels/plane/launch.h"

#include <vector>

#include "kernels/core/fragments.h"
#include "kernels/core/source_text.h"
#include "kernels/core/tables.h"

namespace halfwave {
namespace {

class SourceWriter {
 public:
  explicit SourceWriter(const PlaneKernel& kernel) : kernel_(kernel), shape_(kernel.shape) {}

  std::string write() {
    const PlanePass pass = shape_.pass;
    text_ = (shape_.starts_early() ? kStartsEarly : "") + "#include \"kernels/plane/kernel.cuh\"\n";
    text_ += "using namespace halfwave;\n" + constant_text("PlaneShape", kernel_.shape_fields());
    const Role source = pass.backward ? Role::kOutput : Role::kInput;
    const Role result = pass.backward ? Role::kInput : Role::kOutput;
    const bool own_tables = pass.grad_taps && !shape_.same_tables;
    std::string tables = side("source", source, shape_.source.extent, true, false);
    tables += side("result", result, shape_.result.extent, false, pass.result);
    tables += side("input", Role::kInput, shape_.input.extent, own_tables, false);
    tables += side("taps", Role::kTaps, shape_.taps.extent, pass.result, pass.grad_taps);
    return text_ + "extern \"C\" __global__ void __launch_bounds__(" +
           std::to_string(shape_.threads()) + ", " +
           std::to_string(shape_.block.blocks_per_multiprocessor) +
           ") halfwave_kernel(const __grid_constant__ PlaneArguments arguments) {\n"
           "  ptx::await_earlier_kernel();\n  PlaneConvolution<kShape>(arguments, {" +
           tables + "}).run();\n}\n";
  }

 private:
  [[nodiscard]] Matrix axis_matrix(int axis, int fft_size, Role role) const {
    return stage_matrix(kernel_.axes[axis], {fft_size, 1, {fft_size / 2}}, role, 0);
  }

  // Writes the tables of one side, and returns its SideTables.
  std::string side(const std::string& name, Role role, const PlaneExtent& extent, bool fft,
                   bool ifft) {
    const Matrix rows = axis_matrix(0, shape_.fft_rows, role);
    const Matrix columns = axis_matrix(1, shape_.fft_columns, role);
    const auto down = [&](int frequency, int row) {
      return row < rows.columns ? rows(frequency, row) : 0.0;
    };
    // A warp tile has 8 real parts, then their imaginary parts.
    const auto across = [&](int frequency, int slot) {
      const int column = extent.column_at(slot);
      const int interleaved = frequency / 16 * 16 + 2 * (frequency % 8) + frequency % 16 / 8;
      return column < columns.columns ? columns(interleaved, column) : 0.0;
    };
    const auto up = [&](int row, int frequency) { return down(frequency, row); };
    const auto back = [&](int slot, int frequency) { return across(frequency, slot); };

    const Scalar scalar = role == Role::kTaps ? Scalar::kSplit : shape_.operand;
    std::string pointers = "{";
    const auto table = [&](bool used, const char* kind, int height, int width, int rows_at_once,
                           const auto& entry) {
      pointers += (used ? name + kind : "nullptr") + ", ";
      if (used)
        text_ += array_text(name + kind, fragments(height, width, rows_at_once, scalar, entry));
    };
    table(fft, "_across", shape_.fft_columns, extent.columns, 16, across);
    table(fft, "_down", shape_.fft_rows, extent.rows, 8, down);
    table(ifft, "_up", extent.rows, shape_.fft_rows, 16, up);
    table(ifft, "_back", extent.columns, shape_.fft_columns, 8, back);
    return pointers + "}, ";
  }

  const PlaneKernel& kernel_;
  const PlaneShape& shape_;
  std::string text_;
};

}  // namespace

std::string plane_source(const PlaneKernel& kernel) { return SourceWriter(kernel).write(); }

std::string sum_source() {
  return kStartsEarly + R"(#include "kernels/elementwise/sum.cuh"
extern "C" __global__ void halfwave_kernel(halfwave::SumArguments arguments) {
  halfwave::ptx::await_earlier_kernel();
  halfwave::sum_slices(arguments);
})";
}

}  // namespace halfwave
