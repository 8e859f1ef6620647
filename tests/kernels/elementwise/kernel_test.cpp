// The transposing copy's own source, run on the CPU.
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstdint>
#include <numeric>
#include <vector>

#include "kernels/elementwise/launch.h"
#include "tests/kernels/emulator/launch.h"

namespace halfwave {
namespace {

TEMPLATE_TEST_CASE("The transposing copy moves every element", "", uint16_t, uint32_t) {
  constexpr int kItems = 3;
  const auto [rows, columns] = GENERATE(std::pair{49, 96}, std::pair{136, 70});
  const int size = rows * columns;
  std::vector<TestType> source(kItems * size);
  std::iota(source.begin(), source.end(), 1);
  std::vector<TestType> expected(source.size());
  for (int i = 0; i < kItems * size; ++i)
    expected[i / size * size + i % columns * rows + i % size / columns] = source[i];

  std::vector<TestType> result(source.size());
  const TransposeArguments arguments{
      {source.data(), size, columns}, {result.data(), size, rows}, rows, columns};
  emulator::launch(transpose_call(arguments, sizeof(TestType), kItems), &arguments);
  CHECK((result == expected));
}

}  // namespace
}  // namespace halfwave
