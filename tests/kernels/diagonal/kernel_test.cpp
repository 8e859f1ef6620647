// The diagonal kernel's own source, run on the CPU against float64.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "kernels/diagonal/launch.h"
#include "tests/kernels/emulator/launch.h"

namespace halfwave {
namespace {

// Two levels of paired rows, and one in which every four rows act on the next four.
class Lines {
 public:
  static constexpr int kFilters = 2;
  static constexpr int kItems = 3;
  static constexpr int kRows = 12;

  explicit Lines(int size) : size_(size), length_((kRows - 1) * size - 5) {}

  [[nodiscard]] std::vector<float> run(bool transposed = false) const {
    std::vector<float> result(gate_.size());
    const DiagonalShape shape{size_, Scalar::kFp32, transposed};
    const DiagonalStrides plain{int64_t{kFilters} * length_, length_, 1};
    const DiagonalArguments arguments{
        samples.data(),
        taps_.data(),
        gate_.data(),
        result.data(),
        plain,
        transposed ? DiagonalStrides{plain.item, 1, kFilters} : plain,
        kFilters,
        kFilters,
        kItems,
        kRows,
        length_,
        3,
        {{parts_[0].data(), 0, 1}, {parts_[1].data(), 1, 2}, {parts_[2].data(), 2, 2}}};
    emulator::launch(diagonal_call(shape, arguments, kH100), &arguments);
    if (!transposed) return result;
    std::vector<float> lines(result.size());
    for (int i = 0; i < std::ssize(lines); ++i) {
      const int line = i / length_;
      lines[i] = result[(line / kFilters * length_ + i % length_) * kFilters + line % kFilters];
    }
    return lines;
  }

  [[nodiscard]] double exact(int index) const {
    const int t = index % length_;
    const int filter = index / length_ % kFilters;
    const int item = index / length_ / kFilters;
    double sum = 0;
    for (int lag = 0; lag <= t % size_; ++lag) {
      sum += double{taps_[filter * size_ + lag]} *
             samples[(filter * kItems + item) * kRows * size_ + t - lag];
    }
    for (int level = 0; level < 3; ++level) {
      const int size = size_ << level;
      const int step = level < 2 ? 2 * size : size;
      if (t < size || (t - size) % step >= size) continue;
      const int square = item * (kRows * size_ / step) + (t - size) / step;
      sum += parts_[level][(square * kFilters + filter) * size + (t - size) % step];
    }
    return sum * gate_[index];
  }

 private:
  std::vector<float> gaussian(int count) {
    std::vector<float> values(count);
    std::ranges::generate(values, [&] { return std::normal_distribution<float>()(random_); });
    return values;
  }

  std::mt19937 random_{1};
  int size_;
  int length_;
  int padded_count_ = kFilters * kItems * kRows * size_;
  std::vector<float> taps_ = gaussian(kFilters * size_);
  std::vector<float> gate_ = gaussian(kItems * kFilters * length_);
  std::vector<std::vector<float>> parts_{gaussian(padded_count_ / 2), gaussian(padded_count_ / 2),
                                         gaussian(padded_count_)};

 public:
  std::vector<float> samples = gaussian(padded_count_);
};

TEST_CASE("The diagonal kernel sums its triangles and the levels, and a NaN reaches no further") {
  const int size = GENERATE(16, 80, 256);
  CAPTURE(size);
  Lines lines(size);
  const std::vector<float> result = lines.run();
  double error = 0;
  double norm = 0;
  for (int i = 0; i < std::ssize(result); ++i) {
    error = std::hypot(error, result[i] - lines.exact(i));
    norm = std::hypot(norm, lines.exact(i));
  }
  CHECK(error < 5e-7 * norm);
  if (size == 80) CHECK((lines.run(true) == result));

  const int time = 2 * size - 7;
  lines.samples[time] = std::numeric_limits<float>::quiet_NaN();
  std::vector<float> spoilt = lines.run();
  for (int t = time; t < 2 * size; ++t) {
    CHECK(std::isnan(spoilt[t]));
    spoilt[t] = result[t];
  }
  CHECK((spoilt == result));
}

}  // namespace
}  // namespace halfwave
