// NVRTC needs no GPU, so the line kernels are compiled here for cards that the tests never meet.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "kernels/cuda/compiler.h"
#include "tests/kernels/line_problems.h"

namespace halfwave::cuda {
namespace {

TEST_CASE("The line kernels compile from sm_80 on") {
  const int architecture = GENERATE(80, 120);
  for (const int64_t length : {2048, 16384}) {
    const Problem problem = causal_lines(4, 64, length, length);
    for (const LineKernel& kernel : kernels_of(problem, plan_for(problem, "auto", "fft"), {}))
      CHECK(compile(kernel.source(), architecture).cubin.starts_with("\177ELF"));
  }
}

}  // namespace
}  // namespace halfwave::cuda
