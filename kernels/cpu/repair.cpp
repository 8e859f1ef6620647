// Sums flagged blocks directly. A part of a block's window is staged as plain numbers, and then
// serves each flagged channel of its group.
#include "kernels/cpu/repair.h"

#include <algorithm>
#include <atomic>

namespace halfwave::cpu {
namespace {

constexpr int kSide = Blocks::kSide;
constexpr int kSharingChannels = 64;

// One block, in some channels of a group.
struct Unit {
  PlaneIndex first;
  int block;
};

template <SumFormat F>
class UnitRepair {
 public:
  UnitRepair(const DirectSum& sum, const InstructionSet& set) : sum_(sum), set_(set) {}

  void run(const Unit& unit) {
    corner_ = sum_.blocks.corner(unit.block);
    planes_.clear();
    PlaneIndex plane = unit.first;
    for (; plane.channel < std::min(unit.first.channel + kSharingChannels, sum_.made);
         ++plane.channel) {
      const Flag flag = sum_.flag(plane, unit.block);
      if (flag == Flag::kSpoilt) planes_.push_back(plane);
      if (flag == Flag::kFilterNotFinite)
        store(plane, [&](int /*index*/, Position at) { return Operands(sum_, plane).sum_at(at); });
    }
    if (planes_.empty()) return;
    sums_.assign(planes_.size() * kSide * kSide, 0);
    add_terms();
    for (size_t i = 0; i < planes_.size(); ++i)
      store(planes_[i],
            [&](int index, Position /*at*/) { return sums_[i * kSide * kSide + index]; });
  }

 private:
  using Operands = PlaneSum<F, HostIo>;
  using Real = Operands::Real;

  template <class Value>
  void store(PlaneIndex plane, Value value) const {
    for (int row = 0; row < kSide; ++row) {
      Position at = sum_.blocks.row_start(corner_, row);
      const int length = sum_.row_length(at);
      for (int i = 0; i < length; ++i, ++at.column)
        Operands(sum_, plane).store(at, value(row * kSide + i, at));
    }
  }

  void add_terms() {
    const int width = sum_.blocks.width();
    const Interval rows = sum_.taps_to_sum(
        sum_.down, {corner_.row, std::min(corner_.row + kSide, sum_.down.results)});
    const Interval columns = sum_.taps_to_sum(
        sum_.across, {corner_.column, std::min(corner_.column + width, sum_.across.results)});
    for (int summed = 0; summed < sum_.summed; ++summed) {
      for (Position tap; tap.depth < sum_.depth.taps; ++tap.depth) {
        for (tap.row = rows.first; tap.row < rows.end; tap.row += most_rows_) {
          for (tap.column = columns.first; tap.column < columns.end; tap.column += most_columns_) {
            add_part(summed, tap, std::min(most_rows_, rows.end - tap.row),
                     std::min(most_columns_, columns.end - tap.column));
            if (std::ranges::all_of(sums_, is_nan<Real>)) return;
          }
        }
      }
    }
  }

  // Of so many rows and columns of taps.
  void add_part(int summed, Position tap, int rows, int columns) {
    const bool line = sum_.blocks.line;
    const int width = sum_.blocks.width() + columns - 1;
    const int pitch = line ? kSide : width + kMostLanes;
    const int height = line ? 1 : kSide + rows - 1;
    window_.assign(height * (width + kMostLanes), 0);
    stage({planes_[0].item, planes_[0].group, summed}, tap, height, width, pitch);
    if (sum_.knows_filters && std::ranges::all_of(window_, [](Real sample) { return sample == 0; }))
      return;

    const SumTensor& filters = sum_.filters.values;
    taps_.resize(rows * columns + kMostLanes);
    for (size_t i = 0; i < planes_.size(); ++i) {
      const int64_t first = filters.offset({summed, planes_[i].group, planes_[i].channel}, tap);
      const bool one_run = filters.strides[1] == columns * filters.strides[2];
      for (int row = 0; row < (one_run ? 1 : rows); ++row) {
        HostIo::read<F.filters>(set_, filters, first + row * filters.strides[1], filters.strides[2],
                                one_run ? rows * columns : columns, taps_.data() + row * columns);
      }
      set_.direct<Real>().correlate_block(window_.data(), pitch, taps_.data(), rows, columns,
                                          sums_.data() + i * kSide * kSide);
    }
  }

  // Where an axis slides, later positions stand for later taps.
  void stage(PlaneIndex plane, Position tap, int height, int width, int pitch) {
    const SumTensor& source = sum_.source.values;
    const auto for_each_source = [](const SumAxis& axis, int first, int count, int tap,
                                    auto visit) {
      const int end = axis.slides() ? first + count : std::min(first + count, axis.results);
      for (int i = first; i < end; ++i)
        axis.for_each_source<false>(i, tap, [&](int index) { visit(i - first, index); });
    };
    const bool whole_runs =
        sum_.across.is_plain() && sum_.across.step == 1 && !sum_.down.folds && !sum_.depth.folds;
    const int left = corner_.column + tap.column * sum_.across.tap_step + sum_.across.first;
    const int skipped = std::max(-left, 0);
    const int count = std::min(width, sum_.across.sources - left) - skipped;
    columns_.clear();
    if (!whole_runs) {
      for_each_source(sum_.across, corner_.column, width, tap.column, [&](int slot, int column) {
        columns_.emplace_back(slot, column * source.strides[2]);
      });
    }
    for_each_source(sum_.depth, corner_.depth, 1, tap.depth, [&](int /*slot*/, int depth) {
      for_each_source(sum_.down, corner_.row, height, tap.row, [&](int slot, int row) {
        const int64_t start = source.offset(plane, {depth, row, 0});
        Real* const to = window_.data() + slot * pitch;
        for (const auto& [place, offset] : columns_)
          to[place] += HostIo::load<F.source>(source.data, start + offset);
        if (whole_runs && count > 0) {
          HostIo::read<F.source>(set_, source, start + (left + skipped) * source.strides[2],
                                 source.strides[2], count, to + skipped);
        }
      });
    });
  }

  const DirectSum& sum_;
  const InstructionSet& set_;
  // The taps of a part. They are summed apart, so that long sums keep their accuracy.
  const int most_rows_ = sum_.down.slides() ? 16 : 1;
  const int most_columns_ = !sum_.across.slides() ? 1 : sum_.blocks.line ? 512 : 64;
  Position corner_;
  std::vector<PlaneIndex> planes_;
  std::vector<std::pair<int, int64_t>> columns_;
  std::vector<Real> window_;
  std::vector<Real> taps_;
  std::vector<Real> sums_;
};

std::vector<Unit> flagged_units(const DirectSum& sum) {
  std::vector<Unit> units;
  for (PlaneIndex first; first.item < sum.items; ++first.item) {
    for (first.group = 0; first.group < sum.groups.value; ++first.group) {
      for (first.channel = 0; first.channel < sum.made; first.channel += kSharingChannels) {
        const int channels = std::min(kSharingChannels, sum.made - first.channel);
        const Flag* flags = &sum.flag(first, 0);
        for (int block = 0; block < sum.blocks.count.value;
             ++block, flags += sum.flags.strides[2]) {
          int i = 0;
          while (i < channels && flags[i * sum.flags.channel_stride] == Flag::kRight) ++i;
          if (i < channels) units.push_back({first, block});
        }
      }
    }
  }
  return units;
}

}  // namespace

void sum_flagged(const DirectSum& sum, Scalar element, const Workers& workers) {
  const std::vector<Unit> units = flagged_units(sum);
  // Units differ in their work, so the threads take a few at a time.
  const size_t turn = std::max<size_t>(units.size() / 16 / workers.threads.count, 1);
  std::atomic<size_t> next = 0;
  with_format(element, [&]<SumFormat F>() {
    workers.threads.share(std::ssize(units),
                          [&](int /*worker*/, int64_t /*first*/, int64_t /*end*/) {
                            UnitRepair<F> repair(sum, workers.set);
                            for (size_t first = 0; (first = next.fetch_add(turn)) < units.size();) {
                              for (size_t i = first; i < std::min(first + turn, units.size()); ++i)
                                repair.run(units[i]);
                            }
                          });
  });
}

}  // namespace halfwave::cpu
