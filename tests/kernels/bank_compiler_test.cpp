#include <catch2/catch_test_macros.hpp>

#include "kernels/cuda/compiler.h"
#include "kernels/plan/bank_source.h"
#include "tests/kernels/stack_bytes.h"

namespace halfwave::cuda {

TEST_CASE("The filter bank's kernels compile from sm_80 on, and the power spills nothing") {
  CHECK(stack_bytes(compile(bank_source(fitted({.power = true}, kH100)), 90)) == 0);
  CHECK_NOTHROW(compile(filter_spectra_source(), 80));

  const Device small{.shared_bytes_per_block = 99 << 10};
  const BankShape largest = fitted({Scalar::kSplit, Scalar::kFp32, true}, small);
  CHECK(largest.shared_bytes() <= small.shared_bytes_per_block);
  for (const int architecture : {80, 120})
    CHECK_NOTHROW(compile(bank_source(largest), architecture));
}

}  // namespace halfwave::cuda
