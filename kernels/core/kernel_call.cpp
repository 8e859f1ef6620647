// The text is made without streams, whose digits follow the global locale.
#include "kernels/core/kernel_call.h"

namespace halfwave {

std::string KernelCall::source() const {
  using std::to_string;
  std::string text;
  const auto write = [&](const auto&... parts) { (text.append(parts), ...); };
  if (starts_early) write("#if __CUDA_ARCH__ >= 900\n#define HW_STARTS_EARLY\n#endif\n");
  write("#include \"", header, "\"\nusing namespace halfwave;\n");
  if (!shape_type.empty()) {
    // Each number converts to the type of the field that it meets.
    write("struct Field { int value; template <class T> requires (!__is_class(T))",
          " constexpr operator T() const { return T(value); } };\nconstexpr ", shape_type,
          " kShape{");
    for (const int field : shape) write("Field{", to_string(field), "}, ");
    write("};\n");
  }
  if (tables) write(tables());
  write("extern \"C\" __global__ void ");
  if (cluster > 1) write("__cluster_dims__(", to_string(cluster), ", 1, 1) ");
  write("__launch_bounds__(", to_string(threads));
  if (blocks_per_multiprocessor > 0) write(", ", to_string(blocks_per_multiprocessor));
  write(")\n", name, "(const __grid_constant__ ", arguments_type, " arguments) {\n");
  write("  ptx::await_earlier_kernel();\n  ", body, ";\n}\n");
  return text;
}

std::string table_text(const std::string& name, const std::vector<Word>& words) {
  if (words.empty()) return "constexpr const Word* " + name + " = nullptr;\n";
  std::string text = "alignas(16) __device__ const Word " + name + "[] = {";
  for (const Word word : words) text += std::to_string(word) + "U,";
  return text + "};\n";
}

}  // namespace halfwave
