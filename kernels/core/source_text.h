// A kernel's source as text. It is made without streams, whose digits follow the global locale.
#pragma once

#include <string>
#include <vector>

#include "kernels/plane/shape.h"

namespace halfwave {

// Opens the source of a kernel that starts early: see KernelCall.
inline const std::string kStartsEarly =
    "#if __CUDA_ARCH__ >= 900\n#define HW_STARTS_EARLY\n#endif\n";

// Defines kShape, an aggregate with these fields. Each converts to the type of the one it meets.
inline std::string constant_text(const std::string& type, const std::vector<int>& fields) {
  std::string text =
      "struct Field { int value; template <class T> requires (!__is_class(T))"
      " constexpr operator T() const { return T(value); } };\nconstexpr " +
      type + " kShape{";
  for (const int field : fields) text += "Field{" + std::to_string(field) + "}, ";
  return text + "};\n";
}

inline std::string array_text(const std::string& name, const std::vector<Word>& words) {
  std::string text = "alignas(16) __device__ const Word " + name + "[] = {";
  for (const Word word : words) text += std::to_string(word) + "U,";
  return text + "};\n";
}

}  // namespace halfwave
