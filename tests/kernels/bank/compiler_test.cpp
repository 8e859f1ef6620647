#include <catch2/catch_test_macros.hpp>

#include "kernels/bank/launch.h"
#include "kernels/jit/compiler.h"
#include "tests/kernels/jit/stack_bytes.h"

namespace halfwave::cuda {

TEST_CASE("The filter bank's power spills nothing") {
  CHECK(stack_bytes(compile(bank_call(fitted({.power = true}, kH200), {}).source(), 90)) == 0);
}

}  // namespace halfwave::cuda
