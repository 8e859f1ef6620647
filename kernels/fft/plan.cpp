#include "kernels/fft/plan.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <stdexcept>
#include <tuple>

namespace halfwave {
namespace {

using Radices = std::vector<int64_t>;

int64_t product_of(const Radices& radices) {
  return std::reduce(radices.begin(), radices.end(), int64_t{1}, std::multiplies());
}

// Calls `use` with each ordered way to make `points` of `stages` more radices.
template <class Use>
void for_each_factoring(int64_t points, int stages, Radices& radices, Use& use) {
  if (stages == 0 && points == 1) use(radices);
  if (stages == 0 || static_cast<double>(points) > std::pow(kLargestFftRadix, stages)) return;
  for (int radix = 2; radix <= kLargestFftRadix; ++radix) {
    if (points % radix != 0) continue;
    radices.push_back(radix);
    for_each_factoring(points / radix, stages - 1, radices, use);
    radices.pop_back();
  }
}

std::optional<FftPass> arranged(const Radices& radices, int64_t later, int64_t inner,
                                FftTypes types, const Device& device) {
  FftPass pass{.later = static_cast<int>(later),
               .inner = static_cast<int>(inner),
               .source = types.source,
               .operand = types.operand,
               .result = types.result};
  for (const int64_t radix : radices) pass.stage[pass.stages++].radix = static_cast<int>(radix);
  return arrange_fft_pass(pass, device);
}

struct Costed {
  double cost = 0;
  FftRadices radices;

  auto operator<=>(const Costed&) const = default;
};

class Search {
 public:
  Search(int64_t points, int64_t inner, const Device& device)
      : points_(points), inner_(inner), device_(device) {}

  // The ways to transform the last `left` points, the quickest first: every order of radices for
  // one pass, and the quickest for each size of a first pass that is not the last.
  const std::vector<Costed>& ways(int64_t left) {
    const auto [found, is_new] = ways_.try_emplace(left);
    std::vector<Costed>& all = found->second;
    if (!is_new) return all;
    const int64_t inner = inner_ * (points_ / left);
    if (left <= most_) all = single_passes(left, 1, inner);
    for (int64_t size = 2; size <= std::min(left / 2, most_); ++size) {
      if (left % size != 0) continue;
      const std::vector<Costed>& first = single_passes(size, left / size, inner);
      if (first.empty()) continue;
      const std::vector<Costed>& rest = ways(left / size);
      if (rest.empty()) continue;
      Costed& way = all.emplace_back(rest.front());
      way.cost += first.front().cost;
      way.radices.insert(way.radices.begin(), first.front().radices.front());
    }
    std::ranges::sort(all);
    return all;
  }

 private:
  const std::vector<Costed>& single_passes(int64_t size, int64_t later, int64_t inner) {
    // Only whether these are 1, and how they are aligned, bears on the cost.
    const auto kind = [](int64_t count) { return count == 1 ? 0 : std::gcd(count, 8); };
    const auto [found, is_new] = passes_.try_emplace({size, kind(later), kind(inner)});
    std::vector<Costed>& all = found->second;
    if (!is_new) return all;
    const auto add = [&](const Radices& radices) {
      if (const auto pass = arranged(radices, later, inner, {}, device_))
        all.push_back({fft_pass_cost(*pass), {radices}});
    };
    Radices radices;
    // A block holds at least 8 columns of a pass that is not the only one.
    if (later * inner > 1 && 8 * size > most_) return all;
    // One stage more than the fewest may be quicker, but never two.
    for (int stages = 1, most = kMostFftStages; stages <= most; ++stages) {
      for_each_factoring(size, stages, radices, add);
      if (!all.empty()) most = std::min(most, stages + 1);
    }
    std::ranges::sort(all);
    return all;
  }

  int64_t points_;
  int64_t inner_;
  const Device& device_;
  int64_t most_ = device_.shared_bytes_per_block / 4;
  std::map<int64_t, std::vector<Costed>> ways_;
  std::map<std::tuple<int64_t, int64_t, int64_t>, std::vector<Costed>> passes_;
};

int64_t checked_points(const FftRadices& axis, int64_t inner) {
  int64_t points = 1;
  for (const Radices& radices : axis) {
    if (radices.empty() || radices.size() > kMostFftStages)
      throw std::invalid_argument("a pass must have from 1 to 4 radices");
    for (const int64_t radix : radices) {
      if (radix < 2 || radix > kLargestFftRadix || points * radix * inner > kMostFftPoints)
        throw std::invalid_argument("radices must be from 2 to 32, and make at most 2^28 points");
      points *= radix;
    }
  }
  return points;
}

}  // namespace

std::vector<FftRadices> fft_choices(int64_t points, int64_t inner, const Device& device) {
  if (points == 1) return {FftRadices()};
  if (points > kMostFftPoints / inner) return {};
  Search search(points, inner, device);
  std::vector<FftRadices> choices;
  for (const Costed& way : search.ways(points)) choices.push_back(way.radices);
  return choices;
}

std::vector<FftPass> fft_passes(std::span<const FftRadices> axes, FftTypes types,
                                const Device& device) {
  size_t count = 0;
  for (const FftRadices& axis : axes) count += axis.size();
  std::vector<FftPass> passes;
  int64_t inner = 1;
  for (const FftRadices& axis : axes) {
    int64_t later = checked_points(axis, inner);
    for (const Radices& radices : axis) {
      later /= product_of(radices);
      const FftTypes own{passes.empty() ? types.source : types.operand, types.operand,
                         passes.size() + 1 == count ? types.result : types.operand};
      std::optional<FftPass> pass = arranged(radices, later, inner, own, device);
      if (!pass) throw std::invalid_argument("a pass with these radices does not fit the chip");
      avoid_bank_conflicts(*pass, device);
      passes.push_back(*pass);
      inner *= product_of(radices);
    }
  }
  return passes;
}

void FftGains::set(FftArguments& arguments, const FftPass& pass, bool last_pass) {
  for (int i = 0; i < pass.stages; ++i) {
    points_ *= pass.stage[i].radix;
    // A magnitude may exceed both parts, so the gain is halved.
    const double safe = std::ldexp(0.5, std::ilogb(std::max(1 / points_, least_)));
    const double gain = last_pass && i == pass.stages - 1 ? scale_ : safe;
    arguments.gains[i] = static_cast<float>(gain / gain_);
    gain_ = gain;
  }
}

}  // namespace halfwave
