// The FFT's planner, and its kernel's own source run on the CPU against float64.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <complex>
#include <numbers>
#include <random>

#include "kernels/fft/plan.h"
#include "tests/kernels/emulator/launch.h"

namespace halfwave {
namespace {

using Samples = std::vector<std::complex<float>>;

// Of [items, height, width], with each item under a scale of its own.
Samples transformed(Samples data, std::span<const FftPass> passes, const std::vector<float>& peaks,
                    bool inverse) {
  const int64_t points = std::ssize(data) / std::ssize(peaks);
  FftGains gains(1, false);
  for (const FftPass& pass : passes) {
    Samples result(data.size(), NAN);
    const int64_t item = int64_t{pass.points()} * pass.columns_an_item();
    FftArguments arguments{.source = data.data(),
                           .result = result.data(),
                           .peaks = peaks.data(),
                           .items = std::ssize(data) / item,
                           .items_a_peak = points / item,
                           .inverse = inverse};
    gains.set(arguments, pass, &pass == &passes.back());
    emulator::launch(fft_call(pass, arguments.items), &arguments);
    data = std::move(result);
  }
  return data;
}

TEST_CASE("The FFT kernel matches the sums, forward and back") {
  const auto [height, width, axes] = GENERATE(table<int, int, std::vector<FftRadices>>({
      {1, 300, {{{10, 5, 6}}}},
      {1, 192, {{{4, 2, 3, 8}}}},
      {1, 280, {{{5, 4}, {7, 2}}}},
      {3, 13, {{{13}}, {{3}}}},
  }));
  const bool inverse = GENERATE(false, true);
  CAPTURE(height, width, inverse);
  const std::vector<float> peaks{1, 1e-25F, 1e25F, 3, 100};
  const int points = height * width;
  std::mt19937 random(1);
  std::uniform_real_distribution<float> uniform(-1, 1);
  Samples samples;
  for (const float peak : peaks) {
    for (int i = 0; i < points; ++i)
      samples.push_back({peak * uniform(random), peak * uniform(random)});
  }
  const std::vector<FftPass> passes =
      fft_passes(axes, {Scalar::kFp32, Scalar::kFp16, Scalar::kFp32}, kH200);
  const Samples result = transformed(samples, passes, peaks, inverse);

  for (size_t first = 0; first < samples.size(); first += points) {
    double error = 0;
    double norm = 0;
    for (int k = 0; k < points; ++k) {
      std::complex<double> exact;
      for (int n = 0; n < points; ++n) {
        const int down = (k / width) * (n / width);
        const double turns = 1.0 * down / height + 1.0 * (k % width) * (n % width) / width;
        exact += std::complex<double>(samples[first + n]) *
                 std::polar(1.0, (inverse ? 2 : -2) * std::numbers::pi * turns);
      }
      error += std::norm(std::complex<double>(result[first + k]) - exact);
      norm += std::norm(exact);
    }
    CHECK(std::sqrt(error / norm) < 7e-4);
  }
}

TEST_CASE("Each length with small factors has passes that fit the card") {
  Device small = kH200;
  small.shared_bytes_per_block = 99 << 10;
  small.shared_bytes_per_multiprocessor = 100 << 10;
  const Device device = GENERATE_COPY(kH200, small);
  const int64_t length = GENERATE(2, 31, 62, 6859, 29791, 32768, 720720, 24137569, 1 << 28);
  CAPTURE(length);
  const std::vector<FftRadices> choices = fft_choices(length, 1, device);
  REQUIRE(!choices.empty());
  int64_t points = 1;
  for (const FftPass& pass : fft_passes({choices.data(), 1}, {}, device)) {
    CHECK(pass.inner == points);
    points *= pass.points();
    CHECK(pass.later == length / points);
    CHECK(pass.shared_bytes() <= device.shared_bytes_per_block);
  }
  CHECK(points == length);
}

TEST_CASE("Other lengths and radices are refused") {
  CHECK(fft_choices(64 * 37, 1, kH200).empty());
  CHECK(fft_choices(1 << 15, 1 << 14, kH200).empty());
  const FftRadices radices = GENERATE(FftRadices{{33}}, FftRadices{{2, 2, 2, 2, 2}},
                                      FftRadices{{32, 32, 32, 32}}, FftRadices(6, {32}));
  CHECK_THROWS_AS(fft_passes({&radices, 1}, {}, kH200), std::invalid_argument);
}

}  // namespace
}  // namespace halfwave
