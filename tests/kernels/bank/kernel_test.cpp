// The filter bank's own source, run on the CPU against float64.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <complex>
#include <limits>
#include <random>
#include <vector>

#include "kernels/bank/launch.h"
#include "tests/kernels/emulator/launch.h"

namespace halfwave {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

struct Lines {
  Lines(int count, int length, int parts, float scale)
      : count(count), length(length), parts(parts), values(1UL * count * length * parts) {
    std::mt19937 random(length);
    std::normal_distribution<float> gaussian;
    std::ranges::generate(values, [&] { return scale * gaussian(random); });
  }

  [[nodiscard]] BankLines view() const { return {values.data(), count, length, parts}; }

  [[nodiscard]] std::complex<double> at(int line, int index) const {
    if (index < 0 || index >= length) return 0;
    const float* const number = &values[(1UL * line * length + index) * parts];
    return {number[0], parts == 2 ? number[1] : 0};
  }

  int count;
  int length;
  int parts;
  std::vector<float> values;
};

// The full convolutions. Three blocks cut the tasks in the middle of a window's filters.
struct Bank {
  [[nodiscard]] int outputs() const { return signal.length + filters.length - 1; }
  [[nodiscard]] int parts() const { return shape.real || shape.power ? 1 : 2; }

  [[nodiscard]] std::vector<float> run() const {
    std::vector<FilterSpectrum> spectra(filters.count);
    const FilterArguments transform{filters.view(), spectra.data()};
    emulator::launch(filter_spectra_call(transform), &transform);

    std::vector<float> result(1UL * signal.count * filters.count * outputs() * parts() + 1, kNan);
    const BankArguments arguments{.signal = signal.view(),
                                  .spectra = spectra.data(),
                                  .filters = filters.count,
                                  .taps = filters.length,
                                  .result = result.data(),
                                  .item_stride = 1LL * filters.count * outputs(),
                                  .outputs = outputs(),
                                  .blocks = 3};
    emulator::launch(bank_call(shape, arguments), &arguments);
    CHECK(std::isnan(result.back()));
    result.pop_back();
    return result;
  }

  [[nodiscard]] double relative_error(const std::vector<float>& result) const {
    double error = 0;
    double norm = 0;
    for (size_t i = 0; i < result.size() / parts(); ++i) {
      const int line = static_cast<int>(i) / outputs();
      std::complex<double> exact;
      for (int tap = 0; tap < filters.length; ++tap) {
        exact += filters.at(line % filters.count, tap) *
                 signal.at(line / filters.count, static_cast<int>(i) % outputs() - tap);
      }
      if (shape.power) exact = std::norm(exact);
      const std::complex<double> found(result[parts() * i], parts() == 2 ? result[2 * i + 1] : 0);
      error += std::norm(found - exact);
      norm += std::norm(exact);
    }
    return std::sqrt(error / norm);
  }

  BankShape shape;
  Lines signal;
  Lines filters;
};

TEST_CASE("The filter bank's kernel matches float64, on lines of any alignment and scale") {
  constexpr BankShape kPower{.power = true};
  constexpr BankShape kSplit{.operand = Scalar::kSplit};
  constexpr BankShape kReal{.operand = Scalar::kBf16, .real = true};
  constexpr BankShape kPowerInChunks{.power = true, .chunk = 2, .store_buffers = 2};
  constexpr BankShape kRealInChunks{.real = true, .warp_groups = 1, .chunk = 5, .store_buffers = 2};
  const auto [bank, limit] = GENERATE_COPY(table<Bank, double>({
      {{kPower, {2, 4000, 2, 1}, {2, 136, 2, 1}}, 1e-3},
      {{kPower, {1, 1000, 1, 1e-30F}, {2, 25, 2, 1e13F}}, 1e-3},
      {{kPowerInChunks, {2, 1905, 2, 1e-30F}, {7, 136, 2, 1e13F}}, 1e-3},
      {{kPowerInChunks, {2, 1905, 2, 1}, {7, 136, 2, 1}}, 1e-3},
      {{kSplit, {1, 1501, 2, 1}, {3, 200, 2, 1}}, 1e-6},
      {{kRealInChunks, {2, 2961, 1, 1}, {3, 40, 1, 1}}, 1e-3},
      {{kSplit, {1, 1500, 2, 1e30F}, {3, 200, 1, 1}}, 1e-6},
      {{kReal, {2, 2001, 1, 1}, {2, 1, 1, 1}}, 1e-2},
      {{kReal, {1, 5, 1, 1e-20F}, {1, BankShape::kMostTaps, 1, 1e-17F}}, 1e-2},
  }));
  CAPTURE(bank.signal.length, bank.filters.length);
  CHECK(bank.relative_error(bank.run()) < limit);
}

TEST_CASE("In the filter bank's kernel, a NaN stays in its own item's window") {
  Bank bank{{.power = true}, {2, 1500, 2, 1}, {1, 33, 2, 1}};
  const std::vector<float> result = bank.run();
  bank.signal.values[10] = kNan;
  std::vector<float> spoilt = bank.run();
  for (int t = 0; t < BankArguments{.taps = 33}.step(); ++t) {
    REQUIRE(std::isnan(spoilt[t]));
    spoilt[t] = result[t];
  }
  CHECK((spoilt == result));
}

}  // namespace
}  // namespace halfwave
