#include "kernels/cpu/fft_table.h"

#include <complex>
#include <numbers>
#include <tuple>

#include "kernels/core/causal/level.h"
#include "kernels/core/lru_cache.h"
#include "kernels/cpu/plan/pass.h"

namespace halfwave::cpu {
namespace {

// Calls store(j, t^j) for j from 1 below `radix`, where t is this root of unity.
template <class Store>
void for_each_power(double frequency, int64_t fft_size, int radix, Store store) {
  const std::complex<double> root =
      std::polar(1.0, -2 * std::numbers::pi * frequency / static_cast<double>(fft_size));
  std::complex<double> power = root;
  for (int j = 1; j < radix; ++j, power *= root) {
    store(j, Twiddle{static_cast<float>(power.real()), static_cast<float>(power.imag())});
  }
}

}  // namespace

FftTable::FftTable(int64_t length, Modulus modulus, int vector_lanes, int lanes) : length(length) {
  // The lowest frequency in each block.
  std::vector<double> frequencies{modulus == Modulus::kCyclic ? 0 : -0.25};
  for (const int radix : cpu_radices(length, vector_lanes).stages) {
    const int64_t blocks = std::ssize(frequencies);
    FftStage stage{radix, blocks, length / blocks / radix, {}};
    std::vector<double> next;
    for (const double frequency : frequencies) {
      for_each_power(frequency, blocks * radix, radix,
                     [&](int, Twiddle twiddle) { stage.twiddles.push_back(twiddle); });
      for (int k = 0; k < radix; ++k) next.push_back(frequency + static_cast<double>(blocks * k));
    }
    stages.push_back(std::move(stage));
    frequencies = std::move(next);
  }
  lane_twiddles.resize(2 * length * (lanes - 1));
  for (int64_t block = 0; lanes > 1 && block < length; ++block) {
    for_each_power(frequencies[block], length * lanes, lanes, [&](int j, Twiddle twiddle) {
      const int64_t place = (block / lanes * (lanes - 1) + j - 1) * 2 * lanes + block % lanes;
      lane_twiddles[place] = twiddle.re;
      lane_twiddles[place + lanes] = twiddle.im;
    });
  }
}

int64_t FftTable::cost() const { return 1024 + 8 * length + 4 * std::ssize(lane_twiddles); }

std::shared_ptr<const FftTable> fft_table(int64_t length, Modulus modulus, int vector_lanes,
                                          bool across_lanes) {
  constexpr int64_t kCachedBytes = 64 << 20;
  static LruCache<std::tuple<int64_t, Modulus, int, bool>, FftTable> tables(kCachedBytes);
  return tables.get({length, modulus, vector_lanes, across_lanes}, /*pin=*/false, [&] {
    return std::make_shared<FftTable>(length, modulus, vector_lanes,
                                      across_lanes ? vector_lanes : 1);
  });
}

std::shared_ptr<const std::vector<std::complex<double>>> tree_of_roots(int log_size) {
  using Roots = std::vector<std::complex<double>>;
  constexpr int64_t kCachedSizes = 16;
  static LruCache<int, Roots> trees(kCachedSizes);
  return trees.get(log_size, /*pin=*/false, [&] {
    auto roots = std::make_shared<Roots>(1);
    for (int depth = 0; depth < log_size; ++depth) {
      for (int path = 0; path < 1 << depth; ++path) {
        roots->emplace_back(std::polar(1.0L, 2 * std::numbers::pi_v<long double> *
                                                 causal::root_turns<long double>(depth, path)));
      }
    }
    return roots;
  });
}

}  // namespace halfwave::cpu
