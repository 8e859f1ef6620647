// The definition of the transform, as a yardstick.
#include <algorithm>
#include <numbers>
#include <string>
#include <system_error>
#include <thread>

#include "examples/dft/backends.h"

namespace halfwave::dft {
namespace {

// Transforms each row of `values`, and gives the transpose of that.
template <class Real>
std::vector<std::complex<Real>> sum_rows(const std::vector<std::complex<Real>>& values,
                                         int64_t length, const Job& job) {
  std::vector<std::complex<Real>> roots(length);
  for (int64_t i = 0; i < length; ++i) {
    roots[i] = std::polar(job.reverse ? 1.0 / length : 1.0,
                          (job.reverse ? 2 : -2) * std::numbers::pi * i / length);
  }
  const int64_t count = std::ssize(values);
  std::vector<std::complex<Real>> sums(count);
  const auto sum_share = [&](int64_t thread) {
    for (int64_t i = count * thread / job.threads; i < count * (thread + 1) / job.threads; ++i) {
      const int64_t row = i / length;
      const int64_t frequency = i % length;
      std::complex<Real> sum;
      for (int64_t n = 0, turn = 0; n < length; ++n) {
        sum += values[row * length + n] * roots[turn];
        turn += frequency - (turn + frequency >= length ? length : 0);
      }
      sums[frequency * (count / length) + row] = sum;
    }
  };
  try {
    std::vector<std::jthread> threads;
    threads.reserve(job.threads);
    for (int thread = 0; thread < job.threads; ++thread) threads.emplace_back(sum_share, thread);
  } catch (const std::system_error& error) {
    throw std::system_error(error.code(), "cannot start " + std::to_string(job.threads) +
                                              " threads, so lower --threads");
  }
  return sums;
}

template <class Real>
void sum_in(Matrix& matrix, const Job& job) {
  std::vector<std::complex<Real>> values(matrix.values.begin(), matrix.values.end());
  values = sum_rows(values, matrix.width, job);
  values = sum_rows(values, matrix.height, job);
  std::ranges::copy(values, matrix.values.begin());
}

}  // namespace

double by_summation(Matrix& matrix, const Job& job) {
  return seconds_of(
      [&] { (job.precision == "fp32" ? sum_in<float> : sum_in<double>)(matrix, job); });
}

}  // namespace halfwave::dft
