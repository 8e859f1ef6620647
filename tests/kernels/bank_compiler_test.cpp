#include <catch2/catch_test_macros.hpp>

#include "kernels/cuda/compiler.h"
#include "kernels/plan/bank_source.h"
#include "tests/kernels/stack_bytes.h"

namespace halfwave::cuda {

TEST_CASE("The filter bank's power spills nothing") {
  CHECK(stack_bytes(compile(bank_source(fitted({.power = true}, kH100)), 90)) == 0);
}

}  // namespace halfwave::cuda
