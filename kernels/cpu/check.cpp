// Applies core/noise.h. Nearly every block is far above the noise, which one look tells.
#include <algorithm>
#include <atomic>
#include <utility>

#include "kernels/cpu/repair.h"

namespace halfwave::cpu {
namespace {

constexpr int kRun = 1024;  // Values that are read at a time.

// Gives `visit` each plane's index, and returns whether it returned true for any. A plane takes
// about `work` looks.
template <class Visit>
bool any_plane(const DirectSum& sum, int items, int64_t work, Threads threads, Visit visit) {
  constexpr int64_t kWorthSharing = 2048;
  const int64_t planes = int64_t{items} * sum.groups.value * sum.made;
  if (planes * work < kWorthSharing) threads.count = 1;
  std::atomic<bool> any = false;
  threads.share(planes, [&](int /*worker*/, int64_t first, int64_t end) {
    const int64_t groups = first / sum.made;
    PlaneIndex plane{static_cast<int>(groups / sum.groups.value),
                     static_cast<int>(groups % sum.groups.value),
                     static_cast<int>(first % sum.made)};
    bool found = false;
    for (int64_t i = first; i < end; ++i) {
      found |= visit(plane);
      if (++plane.channel == sum.made) plane = {plane.item, plane.group + 1, 0};
      if (plane.group == sum.groups.value) plane = {plane.item + 1, 0, 0};
    }
    if (found) any = true;
  });
  return any;
}

template <SumFormat F>
class PlaneCheck {
 public:
  using Rule = BlockCheck<F, 1, HostIo>;
  using Real = Rule::Real;

  PlaneCheck(const Check& check, const InstructionSet& set) : check_(check), set_(set) {}

  void describe_filter(PlaneIndex filter) const {
    const SumTensor& filters = check_.runs;
    const int taps = check_.run_taps.value;
    const int64_t stride = filters.strides[2];
    TapCounts<Real> counts;
    std::array<Real, kRun + kMostLanes> run;
    int filled = 0;
    const auto count_run = [&] {
      std::fill_n(run.begin() + filled, kMostLanes, 0);
      set_.direct<Real>().count_taps(run.data(), std::exchange(filled, 0), counts);
    };
    for (filter.item = 0; filter.item < sum_.summed; ++filter.item) {
      for (int first = 0; first < taps;) {
        const int count = std::min(taps - first, kRun - filled);
        HostIo::read<F.filters>(set_, filters, filters.offset(filter) + first * stride, stride,
                                count, run.data() + filled);
        first += count;
        filled += count;
        if (filled == kRun) count_run();
      }
    }
    count_run();
    static_cast<Rule::Traits*>(check_.traits)[filter.group * sum_.made + filter.channel] =
        counts.template traits<HostIo>(check_);
  }

  [[nodiscard]] bool flag_blocks(PlaneIndex plane) const {
    const Rule rule(check_, plane);
    const auto [block_floor, sample_floor] =
        rule.floors({0, sum_.depth.results}, {0, sum_.down.results}, {0, sum_.across.results});
    const bool one_sign = rule.filter().kind == Rule::Traits::kOneSign;
    const bool ordinary = one_sign || rule.filter().kind == Rule::Traits::kMixedSigns;
    const SumTensor& result = sum_.result.values;
    const int width = sum_.blocks.width();
    bool any = false;
    int block = 0;
    for (Position at; at.depth < sum_.depth.results; ++at.depth) {
      for (at.row = 0; at.row < sum_.down.results; at.row += Blocks::kSide) {
        bool quick = ordinary;
        for (at.column = 0; at.column < sum_.across.results; at.column += width, ++block) {
          if (one_sign && at.column % kRun == 0) quick = all_reach(plane, at, sample_floor);
          const Real first =
              absolute(HostIo::load<F.result>(result.data, result.offset(plane, at)));
          const Flag flag = quick && first >= Blocks::kSide * block_floor && is_finite(first)
                                ? Flag::kRight
                                : rule.flag(at);
          sum_.flag(plane, block) = flag;
          any |= flag != Flag::kRight;
        }
      }
    }
    return any;
  }

 private:
  // Of a run of blocks along a row.
  [[nodiscard]] bool all_reach(PlaneIndex plane, Position at, Real floor) const {
    const SumTensor& result = sum_.result.values;
    const int count = std::min(kRun, sum_.across.results - at.column);
    std::array<Real, kRun + kMostLanes> run;
    for (const int end = std::min(at.row + Blocks::kSide, sum_.down.results); at.row < end;
         ++at.row) {
      HostIo::read<F.result>(set_, result, result.offset(plane, at), result.strides[2], count,
                             run.data());
      if (!set_.direct<Real>().all_reach(run.data(), count, floor)) return false;
    }
    return true;
  }

  const Check& check_;
  const DirectSum& sum_ = check_.sum;
  const InstructionSet& set_;
};

struct OneThread {
  static constexpr int kSize = 1;

  static int member() { return 0; }
  static double total(double value) { return value; }
  static double highest(double value) { return value; }
};

}  // namespace

bool check_blocks(const Check& check, Scalar element, const Workers& workers) {
  const DirectSum& sum = check.sum;
  return with_format(element, [&]<SumFormat F>() {
    const PlaneCheck<F> planes(check, workers.set);
    any_plane(sum, 1, int64_t{sum.summed} * check.run_taps.value / 32 + 4, workers.threads,
              [&](PlaneIndex filter) {
                planes.describe_filter(filter);
                return false;
              });
    return any_plane(sum, sum.items, sum.blocks.count.value + 4, workers.threads,
                     [&](PlaneIndex plane) { return planes.flag_blocks(plane); });
  });
}

bool check_filters(const Check& check, Scalar element, const Workers& workers) {
  const DirectSum& sum = check.sum;
  return with_format(element, [&]<SumFormat F>() {
    return any_plane(sum, sum.items, check.terms + 4, workers.threads, [&](PlaneIndex filter) {
      return (sum.flag(filter, 0) = check_filter<F, HostIo, OneThread>(check, filter)) !=
             Flag::kRight;
    });
  });
}

}  // namespace halfwave::cpu
