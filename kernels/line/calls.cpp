#include "kernels/line/calls.h"

#include "kernels/core/source_text.h"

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
    const auto& [data, halves, aligned, reversed, tiled, spectra, wraps, gates, spaced, padded,
                 strided, channels_last, paired] = format;
    add_all(data, halves, aligned, reversed, tiled, spectra, wraps, gates, spaced, padded, strided,
            channels_last, paired);
  }

  void add(const ChannelTransposeShape& transpose) {
    const auto& [words, blocks] = transpose;
    add_all(words, blocks);
  }

  void add(const LinePeaksShape& shape) {
    const auto& [line] = shape;
    add(line);
  }

  void add(const LineInRegisters& in_registers) {
    const auto& [filter, twiddles, down, across, warp_group] = in_registers;
    add_all(filter, twiddles, down, across, warp_group);
  }

  void add(const LineShape& shape) {
    const auto& [backward, makes_result, makes_grad_taps, swapped, operand, source, result, input,
                 taps, grad_taps, group_warps, down, across, warp_groups, blocks, in_registers,
                 fetches_late, rereads_tables, prefetches, transpose] = shape;
    add_all(backward, makes_result, makes_grad_taps, swapped, operand, source, result, input, taps,
            grad_taps, group_warps, down, across, warp_groups, blocks, in_registers, fetches_late,
            rereads_tables, prefetches, transpose);
  }

  void add(const LinePassShape& shape) {
    const auto& [is_forward, operand, line, radix, row_points, splits_table, warps, blocks,
                 fetches_late, transpose] = shape;
    add_all(is_forward, operand, line, radix, row_points, splits_table, warps, blocks, fetches_late,
            transpose);
  }

  std::vector<int> numbers;
};

struct Entry {
  const char* header;
  const char* shape;
  const char* kernel;
  int blocks_per_multiprocessor;
  int cluster;
  bool starts_early = true;
};

template <class Shape>
std::vector<int> fields_of(const Shape& shape) {
  Fields fields;
  fields.numbers.reserve(128);
  fields.add(shape);
  return std::move(fields.numbers);
}

template <class Shape>
std::string source_of(const Entry& entry, const Shape& shape) {
  return (entry.starts_early ? kStartsEarly : "") + "#include \"kernels/line/" + entry.header +
         ".cuh\"\nusing namespace halfwave;\n" + constant_text(entry.shape, fields_of(shape)) +
         "#define HW_CLUSTER " + std::to_string(entry.cluster) + "\nextern \"C\" __global__ void " +
         (entry.cluster > 1 ? "__cluster_dims__(HW_CLUSTER, 1, 1) " : "") + "__launch_bounds__(" +
         std::to_string(shape.threads()) + ", " + std::to_string(entry.blocks_per_multiprocessor) +
         ") halfwave_kernel(const __grid_constant__ LineArguments arguments) {\n"
         "  ptx::await_earlier_kernel();\n  " +
         entry.kernel + "<kShape>(arguments).run();\n}\n";
}

template <class Shape>
KernelCall call_of(const Entry& entry, const Shape& shape, int64_t blocks) {
  return {.family = entry.header,
          .variant = fields_of(shape),
          .source = [entry, shape] { return source_of(entry, shape); },
          .threads = shape.threads(),
          .shared_bytes = shape.shared_bytes(),
          .blocks = blocks,
          .starts_early = entry.starts_early};
}

}  // namespace

KernelCall line_call(const LineShape& shape, int64_t blocks) {
  // The largest transforms take long, and gain more from read-only loads.
  const bool starts_early =
      shape.group_warps < 16 || shape.source.spectra || shape.transpose.words > 0;
  return call_of({"kernel", "LineShape", "LineConvolution", shape.blocks_per_multiprocessor,
                  shape.transpose.blocks, starts_early},
                 shape, blocks);
}

KernelCall line_call(const LinePeaksShape& shape, int64_t blocks) {
  return call_of({"peaks", "LinePeaksShape", "LinePeaks", 2, 1}, shape, blocks);
}

KernelCall line_call(const LinePassShape& shape, int64_t blocks) {
  return call_of({"pass", "LinePassShape", "LinePass", shape.blocks_per_multiprocessor,
                  shape.transpose.blocks},
                 shape, blocks);
}

}  // namespace halfwave
