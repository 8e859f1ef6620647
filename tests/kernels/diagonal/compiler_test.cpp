#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "kernels/diagonal/launch.h"
#include "kernels/jit/compiler.h"
#include "tests/kernels/jit/stack_bytes.h"

namespace halfwave::cuda {

TEST_CASE("The diagonal kernel compiles from sm_80 on, and stays in registers") {
  const int architecture = GENERATE(80, 90, 120);
  const DiagonalShape shape =
      GENERATE(DiagonalShape{256, Scalar::kBf16}, DiagonalShape{48, Scalar::kFp32, true});
  CHECK(stack_bytes(compile(diagonal_call(shape, {}, {.architecture = architecture}).source(),
                            architecture)) == 0);
}

}  // namespace halfwave::cuda
