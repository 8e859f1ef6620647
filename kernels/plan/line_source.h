// The source of a line kernel: its shape, and a call of the template.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "kernels/plan/line_shape.h"

namespace halfwave {

// All that a compiled kernel depends on. Problems of one size class give equal values.
struct LineKernel {
  std::variant<LineShape, LinePassShape, LineTransposeShape> shape;

  // The numbers that initialise the shape, in the order of its fields.
  [[nodiscard]] std::vector<int> fields() const;
  [[nodiscard]] int threads() const;
  [[nodiscard]] int shared_bytes() const;
  [[nodiscard]] std::string source() const;
};

}  // namespace halfwave
