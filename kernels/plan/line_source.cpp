#include "kernels/plan/line_source.h"

#include <array>
#include <sstream>

namespace halfwave {
namespace {

// Binding every field by name stops compiling when one is added.
struct Fields {
  template <class... Values>
  void add_all(const Values&... values) {
    (add(values), ...);
  }

  template <class Number>
  void add(Number number) {
    numbers.push_back(static_cast<int>(number));
  }

  void add(const LineFormat& format) {
    const auto& [data, halves, aligned, reversed, tiled, spectra, wraps, gates] = format;
    add_all(data, halves, aligned, reversed, tiled, spectra, wraps, gates);
  }

  void add(const LineHeld& held) {
    const auto& [filter, twiddles, down, across, team] = held;
    add_all(filter, twiddles, down, across, team);
  }

  void add(const LineShape& shape) {
    const auto& [backward, makes_result, makes_grad_taps, operand, source, result, input, taps,
                 grad_taps, team_warps, down, across, teams, blocks, held, fetches_late,
                 rereads_tables, prefetches] = shape;
    add_all(backward, makes_result, makes_grad_taps, operand, source, result, input, taps,
            grad_taps, team_warps, down, across, teams, blocks, held, fetches_late, rereads_tables,
            prefetches);
  }

  void add(const LinePassShape& shape) {
    const auto& [kind, operand, line, radix, row_points, warps, blocks, fetches_late] = shape;
    add_all(kind, operand, line, radix, row_points, warps, blocks, fetches_late);
  }

  void add(const LineTransposeShape& shape) {
    const auto& [bytes, blocks] = shape;
    add_all(bytes, blocks);
  }

  std::vector<int> numbers;
};

struct Names {
  const char* header;
  const char* shape;
  const char* kernel;
};

// In the order of the variant.
constexpr std::array kNames{Names{"line_kernel", "LineShape", "LineConvolution"},
                            Names{"line_pass", "LinePassShape", "LinePass"},
                            Names{"line_transpose", "LineTransposeShape", "LineTranspose"}};

}  // namespace

std::vector<int> LineKernel::fields() const {
  Fields fields;
  fields.numbers.reserve(64);
  std::visit([&](const auto& any) { fields.add(any); }, shape);
  return std::move(fields.numbers);
}

int LineKernel::threads() const {
  return std::visit([](const auto& any) { return any.threads(); }, shape);
}

int LineKernel::shared_bytes() const {
  return std::visit([](const auto& any) { return any.shared_bytes(); }, shape);
}

std::string LineKernel::source() const {
  const Names& names = kNames[shape.index()];
  std::ostringstream text;
  // Each number converts to the type of the field that it meets.
  text << "#include \"kernels/cuda/device/" << names.header
       << ".cuh\"\nusing namespace halfwave;\n"
          "struct Field { int value; template <class T> requires (!__is_class(T))"
          " constexpr operator T() const { return T(value); } };\n"
          "constexpr "
       << names.shape << " kShape{";
  for (const int field : fields()) text << "Field{" << field << "}, ";
  text << "};\nextern \"C\" __global__ void __launch_bounds__(" << threads() << ", "
       << std::visit([](const auto& any) { return any.blocks_per_multiprocessor; }, shape)
       << ") halfwave_kernel(const __grid_constant__ LineArguments arguments) {\n  " << names.kernel
       << "<kShape>(arguments).run();\n}\n";
  return text.str();
}

}  // namespace halfwave
