// The transforms to the lowest modes and back, run on the CPU against float64.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <complex>
#include <numbers>

#include "kernels/modes/plan.h"
#include "tests/kernels/emulator/launch.h"
#include "tests/kernels/reference.h"

// After the emulator's ptx.h, and only so that the linter reads them.
#include "kernels/modes/analysis.cuh"
#include "kernels/modes/mix.cuh"
#include "kernels/modes/synthesis.cuh"

namespace halfwave::modes {
namespace {

constexpr int kPlanes = 3;

// Its warps take several jobs each, and large tables do not fit.
Device small_card() {
  Device device = kH200;
  device.multiprocessors = 1;
  device.shared_bytes_per_block = 99 << 10;
  return device;
}

void run(const Task& task, HostTensor& samples, HostTensor& modes, const float* bias = nullptr) {
  Launch launch(task, kPlanes, small_card());
  const std::vector<Word> tables = launch.tables();
  REQUIRE(std::ssize(tables) == launch.arguments.table_words);
  ModesArguments& arguments = launch.arguments;
  arguments.samples = samples.view().data;
  arguments.modes = reinterpret_cast<float*>(modes.view().data);
  arguments.tables = tables.data();
  arguments.bias = bias;
  arguments.channels = Divisor(kPlanes);
  arguments.doubled = 2;
  emulator::launch(launch.call(), &arguments);
}

TEST_CASE("Emulated kernels find the lowest modes, and the samples that have them") {
  const auto [truncation, dtype] = GENERATE(table<Truncation, Format>({
      {{150, 40, 6, 5}, kBf16},
      {{83, 75, 73, 36}, kBf16},
      {{0, 4500, 1, 70}, kBf16},
      {{9, 18, 4, 9}, kFp32},
      {{0, 100, 1, 20}, kFp32},
  }));
  const auto [height, length, down, across] = truncation;
  CAPTURE(height, length);
  const Scalar operand = dtype == kFp32 ? Scalar::kSplit : Scalar::kFp16;
  REQUIRE(is_supported(truncation, operand, kH200));
  const int64_t rows = std::max<int64_t>(height, 1);
  std::mt19937 random(1);
  // The windows may reach a little beyond the last plane.
  HostTensor samples(dtype, {kPlanes + 1, 1, 1, rows, length});
  HostTensor modes(kFp32, {kPlanes, 1, 1, down, 2 * across});
  samples.fill_gaussian(random, 1e25F);
  modes.fill_gaussian(random, 1e-25F);
  const std::array<float, kPlanes> bias{1e-24F, 0, -3e-24F};

  const std::vector<double> x = samples.values();
  const std::vector<double> z = modes.values();
  std::vector<double> exact_modes(modes.size());
  std::vector<double> exact_samples(kPlanes * rows * length);
  for (int64_t n = 0; n < std::ssize(exact_samples); ++n) {
    const int64_t plane = n / (rows * length);
    exact_samples[n] = bias[plane];
    for (int64_t k = 0; k < down * across; ++k) {
      const int64_t column = k % across;
      const double turns = real((k / across - down / 2) * (n / length)) / real(rows) +
                           real(column * (n % length)) / real(length);
      const std::complex<double> wave = std::polar(column == 0 || 2 * column == length ? 1.0 : 2.0,
                                                   -2 * std::numbers::pi * turns);
      const int64_t at = 2 * (plane * down * across + k);
      exact_modes[at] += wave.real() * x[n];
      exact_modes[at + 1] += wave.imag() * x[n];
      exact_samples[n] += wave.real() * z[at] + wave.imag() * z[at + 1];
    }
  }

  Task task{truncation, scalar_of(dtype), operand, false, length % kRun == 0 && dtype != kFp32};
  HostTensor parts(kFp32, {Launch(task, kPlanes, small_card()).arguments.parts.value, kPlanes, 1,
                           down, 2 * across});
  run(task, samples, parts);
  CHECK(parts.relative_error(exact_modes) < (dtype == kFp32 ? 5e-7 : 5e-4));

  task.inverse = true;
  HostTensor result(dtype, {kPlanes, 1, 1, rows, length});
  run(task, result, modes, bias.data());
  CHECK(result.relative_error(exact_samples) < (dtype == kFp32 ? 5e-7 : 2e-3));
}

TEST_CASE("The emulated mix sums channels at each mode") {
  const auto [outers, inners, modes] = GENERATE(table<int, int, int>({{19, 6, 10}, {3, 17, 9}}));
  constexpr int kGroups = 2;
  constexpr int kTerms = 22;
  std::mt19937 random(1);
  HostTensor first(kFp32, {outers, kGroups, kTerms, modes, 2});
  HostTensor second(kFp32, {kTerms, kGroups, inners, modes, 2});
  HostTensor result(kFp32, {outers, kGroups, inners, modes, 2});
  first.fill_gaussian(random, 1);
  second.fill_gaussian(random, 1);
  std::vector<double> exact;
  for (int i = 0; i < result.size() / 2; ++i) {
    const int group = i / modes / inners % kGroups;
    std::complex<double> sum;
    for (int term = 0; term < kTerms; ++term) {
      const int a = 2 * ((i / modes / inners * kTerms + term) * modes + i % modes);
      const int b = 2 * ((term * kGroups + group) * inners * modes + i % (inners * modes));
      sum += std::complex(first[a], -first[a + 1]) * std::complex(second[b], second[b + 1]);
    }
    exact.insert(exact.end(), {sum.real(), sum.imag()});
  }
  const auto floats = [](HostTensor& tensor) {
    return reinterpret_cast<float*>(tensor.view().data);
  };
  const int64_t row = modes;
  launch_mix({{floats(first), row * kTerms * kGroups, row * kTerms, row, 1, outers},
              {floats(second), row, row * inners, row * inners * kGroups, 1, inners},
              floats(result),
              kGroups,
              kTerms,
              modes},
             true, false, emulator::launch);
  CHECK(result.relative_error(exact) < 3e-7);
}

}  // namespace
}  // namespace halfwave::modes
