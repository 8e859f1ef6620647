// Applies core/noise.h. Nearly every block is far above the noise, which one look tells.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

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

  PlaneCheck(const Check& check, const InstructionSet& set) : check_(check), set_(set) {
    const SumTensor& result = sum_.result.values;
    glimpses_.reserve(sum_.blocks.count.value);
    for (int block = 0; block < sum_.blocks.count.value; ++block) {
      const Position corner = sum_.blocks.corner(block);
      const int64_t first = result.offset({}, corner);
      glimpses_.push_back({first, first + (sum_.row_length(corner) > 1 ? result.strides[2] : 0)});
    }
  }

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
    for (filter.item = 0; filter.item < check_.run_count; ++filter.item) {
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

  [[nodiscard]] bool flag_blocks(PlaneIndex plane, bool masked) const {
    const Rule rule(check_, plane, [=] { return masked; });
    const typename Rule::Floors least =
        folds_
            ? rule.floors({0, sum_.depth.results}, {0, sum_.down.results}, {0, sum_.across.results})
            : rule.plane_floors();
    const bool gated = sum_.result.gate.data != nullptr;
    const auto kind = rule.filter().kind;
    const bool ordinary = (kind == Rule::Traits::kOneSign || kind == Rule::Traits::kMixedSigns) &&
                          !gated && !rule.may_overflow(least);
    // Single samples are promised nothing where the source has both signs.
    const bool one_sign =
        kind == Rule::Traits::kOneSign &&
        !rule.meets_both_signs({}, {0, sum_.down.results}, {0, sum_.across.results});
    Flag* const flags = &sum_.flag(plane, 0);
    const int64_t step = sum_.flags.strides[2];
    if (glimpse(plane, ordinary ? Blocks::kSide * least.block : Real{NAN}, flags) && !one_sign)
      return false;

    bool any = false;
    bool reach = true;
    for (int block = 0; block < std::ssize(glimpses_); ++block) {
      Flag& flag = flags[block * step];
      if (flag == Flag::kRight && !one_sign) continue;
      const Position corner = sum_.blocks.corner(block);
      if (one_sign && corner.column % kRun == 0) reach = all_reach(plane, corner, least.sample);
      if (flag != Flag::kRight || !reach) {
        flag = gated ? rule.template flag<Gating::kLater>(corner)
                     : rule.template flag<Gating::kNone>(corner);
      }
      any |= flag != Flag::kRight;
    }
    return any;
  }

 private:
  // Passes the blocks in which one of two samples is enough, and returns whether all are. With no
  // branch, and the next plane's on their way, their cache misses overlap.
  bool glimpse(PlaneIndex plane, Real enough, Flag* flags) const {
    constexpr int kBytes = scalar_bytes(F.result);
    const SumTensor& result = sum_.result.values;
    const auto* const start =
        static_cast<const std::byte*>(result.data) + kBytes * result.offset(plane);
    const bool is_last = plane.group + 1 == sum_.groups.value && plane.channel + 1 == sum_.made;
    const int64_t ahead = is_last ? 0 : sum_.made > 1 ? result.channel_stride : result.group_stride;
    const int64_t step = sum_.flags.strides[2];
    bool all = true;
    for (const auto& [first, second] : glimpses_) {
      __builtin_prefetch(start + kBytes * (first + ahead));
      const Real size = std::max(std::abs(HostIo::load<F.result>(start, first)),
                                 std::abs(HostIo::load<F.result>(start, second)));
      const bool passes = (size >= enough) & (size <= std::numeric_limits<Real>::max());
      *flags = passes ? Flag::kRight : Flag::kSpoilt;
      flags += step;
      all &= passes;
    }
    return all;
  }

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
  const bool folds_ = sum_.depth.folds || sum_.down.folds || sum_.across.folds;
  std::vector<std::array<int64_t, 2>> glimpses_;  // Where each block's lie in a plane.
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
    any_plane(sum, 1, int64_t{check.run_count} * check.run_taps.value / 32 + 4, workers.threads,
              [&](PlaneIndex filter) {
                planes.describe_filter(filter);
                return false;
              });
    const bool masked = is_masked_weight<RealOf<F.source>>(check);
    return any_plane(sum, sum.items, sum.blocks.count.value + 4, workers.threads,
                     [&](PlaneIndex plane) { return planes.flag_blocks(plane, masked); });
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
