#include "kernels/cpu/plan/pass.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>

namespace halfwave {
namespace {

struct StageCost {
  int radix;
  // Cycles for a complex vector. With 16 registers, and not 32, large radices spill.
  double wide;
  double narrow;
};

constexpr std::array<StageCost, 11> kStages{{{16, 8.0, 10.0},
                                             {12, 6.8, 8.0},
                                             {10, 7.0, 8.0},
                                             {9, 7.2, 8.0},
                                             {8, 6.0, 6.5},
                                             {7, 7.0, 7.5},
                                             {6, 5.6, 5.6},
                                             {5, 5.8, 5.8},
                                             {4, 4.6, 4.6},
                                             {3, 4.6, 4.6},
                                             {2, 3.8, 3.8}}};

const CpuRadices& quickest(int64_t length, bool wide, std::map<int64_t, CpuRadices>& known) {
  if (const auto found = known.find(length); found != known.end()) return found->second;
  CpuRadices best{{}, std::numeric_limits<double>::infinity()};
  for (const StageCost& stage : kStages) {
    if (length % stage.radix != 0) continue;
    const CpuRadices& rest = quickest(length / stage.radix, wide, known);
    const double cycles = rest.cycles + (wide ? stage.wide : stage.narrow);
    if (cycles >= best.cycles) continue;
    best = {rest.stages, cycles};
    best.stages.push_back(stage.radix);
  }
  // The last stage has the most twiddles to load, and a large radix needs the fewest.
  std::ranges::sort(best.stages);
  return known[length] = best;
}

}  // namespace

const std::vector<int64_t>& cpu_lengths() {
  static const std::vector<int64_t> lengths = [] {
    constexpr int64_t kLongest = int64_t{1} << 28;
    std::vector<int64_t> all{1};
    for (const int prime : {2, 3, 5, 7}) {
      for (size_t i = 0; i < all.size(); ++i) {
        if (all[i] * prime <= kLongest) all.push_back(all[i] * prime);
      }
    }
    std::ranges::sort(all);
    all.erase(all.begin());
    return all;
  }();
  return lengths;
}

CpuRadices cpu_radices(int64_t length, int lanes) {
  // There are under 4000 lengths.
  thread_local std::array<std::map<int64_t, CpuRadices>, 2> known{{{{1, {}}}, {{1, {}}}}};
  const bool wide = lanes >= 16;
  return quickest(length, wide, known[wide ? 1 : 0]);
}

}  // namespace halfwave
