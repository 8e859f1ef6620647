// A convolution, or either of its gradients, as one sum of products. Compiled for host and device.
//
//   result[item][m][p] = bias[m] + sum over c, j of filters[c][m][j] source[item][c][i(p, j)]
//   i(p, j) = p step + j tap_step + first
//
// The input's gradient has the filters reversed. In the weight's, the filters are the output's
// gradient, and items and channels change places.
#pragma once

#include "kernels/core/scalar.h"
#include "kernels/core/window.h"

namespace halfwave {

struct Position {
  int depth = 0;
  int row = 0;
  int column = 0;
};

struct Interval {
  int first = 0;
  int end = 0;
};

struct SumAxis {
  int results = 1;
  int taps = 1;
  int sources = 1;
  int step = 1;
  int tap_step = 1;
  int first = 0;
  int spacing = 1;  // Of the source's samples, which a stride spreads in the input's gradient.
  // Padding that repeats samples: the source's or, if the axis folds, the result's.
  PaddingMode mode = PaddingMode::kZeros;
  int before = 0;
  int after = 0;
  bool folds = false;

  [[nodiscard]] constexpr bool is_plain() const {
    return spacing == 1 && mode == PaddingMode::kZeros;
  }
  // Whether i(p, j) depends only on p + j, so that neighbouring results share their samples.
  [[nodiscard]] constexpr bool slides() const { return step == 1 && tap_step == 1 && !folds; }

  // The positions in the padding before or after the result that fold onto this one.
  [[nodiscard]] constexpr Interval folded_onto(int position, bool from_after) const {
    const Interval padding = from_after ? Interval{results, results + after} : Interval{-before, 0};
    const int edge = from_after ? results - 1 : 0;
    if (mode == PaddingMode::kReplicate) return position == edge ? padding : Interval{};
    const int image = mode == PaddingMode::kReflect ? 2 * edge - position
                                                    : position + (from_after ? results : -results);
    return {greater(image, padding.first), lesser(image + 1, padding.end)};
  }

  // Visits the samples that a tap brings to a result. Without a fold there is one at most.
  template <bool Plain, class Visit>
  constexpr void for_each_source(int position, int tap, Visit visit) const {
    const auto from = [&](int padded) {
      int index = padded * step + tap * tap_step + first;
      if constexpr (!Plain) {
        if (!folds && index >= -before && index < sources + after && before + after > 0)
          index = repeated_sample(mode, index, sources);
        if (spacing > 1) index = index % spacing == 0 ? index / spacing : -1;
      }
      if (static_cast<unsigned>(index) < static_cast<unsigned>(sources)) visit(index);
    };
    if constexpr (Plain) {
      from(position);
    } else {
      // One call of `from`, since the axes nest, and each copy would be compiled many times over.
      HW_ROLLED
      for (int side = 0; side < (folds ? 3 : 1); ++side) {
        const Interval images =
            side == 0 ? Interval{position, position + 1} : folded_onto(position, side == 2);
        HW_ROLLED
        for (int image = images.first; image < images.end; ++image) from(image);
      }
    }
  }

  // The taps outside these bring only zero padding to those results.
  [[nodiscard]] constexpr Interval taps_meeting(Interval positions) const {
    if (mode != PaddingMode::kZeros) return {0, taps};
    const int short_of_start = -((positions.end - 1) * step + first);
    const int short_of_end = (sources - 1) * spacing + 1 - (positions.first * step + first);
    const auto taps_for = [&](int distance) {
      if (distance <= 0) return 0;
      return lesser(tap_step == 1 ? distance : (distance - 1) / tap_step + 1, taps);
    };
    return {taps_for(short_of_start), taps_for(short_of_end)};
  }
  [[nodiscard]] constexpr bool meets(int position) const {
    const Interval meeting = taps_meeting({position, position + 1});
    return meeting.first < meeting.end;
  }
  // Whether every tap falls between the samples that a stride has spread.
  [[nodiscard]] constexpr bool meets_only_gaps(Interval positions) const {
    if (spacing == 1 || mode != PaddingMode::kZeros) return false;
    const Interval meeting = taps_meeting(positions);
    HW_ROLLED
    for (int tap = meeting.first; tap < meeting.end && tap - meeting.first < spacing; ++tap) {
      const int last = positions.end - 1 + tap * tap_step + first;
      if (last % spacing < positions.end - positions.first) return false;
    }
    return true;
  }
};

// One plane of a result. `channel` counts within the group.
struct PlaneIndex {
  int item = 0;
  int group = 0;
  int channel = 0;
};

// Strides count elements. The filters' items are the channels that are summed.
struct SumTensor {
  void* data = nullptr;
  long long item_stride = 0;
  long long group_stride = 0;
  long long channel_stride = 0;
  long long strides[3] = {};

  [[nodiscard]] constexpr long long offset(PlaneIndex plane, Position at = {}) const {
    return plane.item * item_stride + plane.group * group_stride + plane.channel * channel_stride +
           at.depth * strides[0] + at.row * strides[1] + at.column * strides[2];
  }
};

// Values are multiplied by the gate's, if there is one, as they are read or written.
struct GatedTensor {
  SumTensor values;
  SumTensor gate;
};

// A result is checked and repaired in blocks: 8x8 of a plane, or 8 rows of 8 along a line.
struct Blocks {
  static constexpr int kSide = 8;

  bool line = false;
  Divisor across{};
  Divisor down{};
  Divisor count{};  // In a channel.

  [[nodiscard]] constexpr int width() const { return line ? kSide * kSide : kSide; }
  [[nodiscard]] constexpr Position corner(int block) const {
    const int column = width() * across.split(block);
    const int row = kSide * down.split(block);
    return {block, row, column};
  }
  [[nodiscard]] constexpr int index(Position at) const {
    return (at.depth * down.value + at.row / kSide) * across.value + at.column / width();
  }
  [[nodiscard]] constexpr Position row_start(Position corner, int row) const {
    (line ? corner.column : corner.row) += line ? kSide * row : row;
    return corner;
  }
};

// What the check has found of a block.
enum class Flag : unsigned char {
  kRight,
  kSpoilt,
  kFilterNotFinite,  // So it matters which zeros the filter is multiplied by.
};

struct PlaneBlock {
  PlaneIndex plane;
  int block = 0;
};

// On a GPU, the check lists the blocks that it flags, so that a repair can share them out evenly.
// It gives their places among the flags, in no fixed order. With no list, a repair looks at all.
struct FlagList {
  int* length = nullptr;
  int* places = nullptr;
  int all = 0;
  Divisor made{};
  Divisor channels{};  // Of all the groups.
  bool channels_last = false;

  // Takes the channel from the fastest part of an index.
  constexpr PlaneIndex split_channel(int& index) const {
    int group = channels.split(index);
    const int channel = made.split(group);
    return {0, group, channel};
  }
};

// What a kernel must know of a DirectSum when it is compiled.
struct SumFormat {
  Scalar source = Scalar::kFp32;
  Scalar filters = Scalar::kFp32;
  Scalar result = Scalar::kFp32;
  bool plain = false;  // Every axis is.
  bool source_gate = false;
  bool filter_gate = false;
  bool result_gate = false;
  bool second_result = false;
  // A group makes one channel: the sum of the squares of what its `parts` filters give.
  bool power = false;
};

struct DirectSum {
  SumAxis depth;
  SumAxis down;
  SumAxis across;
  int items = 0;
  Divisor groups{};
  int summed = 1;  // Channels in a group, of the source and of the result.
  int made = 1;
  int parts = 1;
  bool multiplies_padding = true;  // An infinite tap then makes NaNs of it.
  bool knows_filters = true;       // The flags tell whether they are finite.

  GatedTensor source;
  GatedTensor filters;
  GatedTensor result;
  GatedTensor second_result;
  const void* bias = nullptr;  // Contiguous, in the result's type.

  Blocks blocks;
  SumTensor flags;  // Its columns are the blocks.
  FlagList list{};

  [[nodiscard]] constexpr long long terms() const {
    return 1LL * summed * depth.taps * down.taps * across.taps;
  }
  [[nodiscard]] constexpr Flag& flag(PlaneIndex plane, int block) const {
    return static_cast<Flag*>(flags.data)[flags.offset(plane, {.column = block})];
  }
  [[nodiscard]] constexpr Flag flag_if_any(PlaneIndex plane, int block) const {
    return plane.item < items && plane.channel < made ? flag(plane, block) : Flag::kRight;
  }
  [[nodiscard]] constexpr PlaneBlock block_at(int place) const {
    int block = list.channels_last ? 0 : blocks.count.split(place);
    PlaneIndex plane = list.split_channel(place);
    if (list.channels_last) block = blocks.count.split(place);
    plane.item = place;
    return {plane, block};
  }
  // Finite taps that meet only zeros can be left out.
  [[nodiscard]] constexpr Interval taps_to_sum(const SumAxis& axis, Interval positions) const {
    return knows_filters ? axis.taps_meeting(positions) : Interval{0, axis.taps};
  }
  // Of a block, which an edge may cut short.
  [[nodiscard]] constexpr Position extent_of(Position corner) const {
    return {1, lesser(down.results - corner.row, Blocks::kSide),
            lesser(across.results - corner.column, blocks.width())};
  }
  // How many of the 8 results along a row from here exist.
  [[nodiscard]] constexpr int row_length(Position start) const {
    return start.row < down.results ? lesser(across.results - start.column, Blocks::kSide) : 0;
  }
};

// The operands of one plane of a result. `Io` loads and stores the elements of a type.
template <SumFormat F, class Io>
class PlaneSum {
 public:
  using Real = RealOf<F.source>;

  constexpr PlaneSum(const DirectSum& sum, PlaneIndex plane) : sum_(sum), plane_(plane) {}

  // Neighbours along a row of the filter, with zeros beyond its end.
  template <int Count>
  constexpr void read_taps(int summed, Position first, Real (&taps)[Count]) const {
    const Row<F.filters, F.filter_gate> row(sum_.filters, {summed, plane_.group, plane_.channel},
                                            first);
    for (int i = 0; i < Count; ++i) taps[i] = row.at(i, first.column + i < sum_.across.taps);
  }

  // One tap of this plane's filter and of the next channels', with zeros beyond the last.
  template <int Count>
  constexpr void read_channels(int summed, Position at, Real (&taps)[Count]) const {
    const Row<F.filters, F.filter_gate, Along::kChannels> row(
        sum_.filters, {summed, plane_.group, plane_.channel}, at);
    for (int i = 0; i < Count; ++i) taps[i] = row.at(i, plane_.channel + i < sum_.made);
  }

  [[nodiscard]] constexpr Real tap(int summed, Position at) const {
    return Row<F.filters, F.filter_gate>(sum_.filters, {summed, plane_.group, plane_.channel}, at)
        .at(0);
  }

  // Gives `values`, which are zeros, what a tap multiplies for neighbouring results. Returns
  // whether there was any. Where the axis `Slides`, they may go on past the last result.
  template <bool Slides = false, int Count>
  constexpr bool gather(int summed, Position start, Position tap, Real (&values)[Count]) const {
    const SumAxis& across = sum_.across;
    bool found = false;
    sum_.depth.for_each_source<F.plain>(start.depth, tap.depth, [&](int depth) {
      sum_.down.for_each_source<F.plain>(start.row, tap.row, [&](int row) {
        const PlaneIndex plane{plane_.item, plane_.group, summed};
        if constexpr (F.plain) {
          // With no branch for each sample, their loads are in flight together.
          const int first =
              start.column * across.step + tap.column * across.tap_step + across.first;
          const Row<F.source, F.source_gate> samples(sum_.source, plane, {depth, row, first});
          for (int i = 0; i < Count; ++i) {
            const unsigned distance = Slides ? i : 1U * i * across.step;
            const bool exists = first + distance < static_cast<unsigned>(across.sources) &&
                                (Slides || start.column + i < across.results);
            values[i] = samples.at(static_cast<int>(distance), exists);
            found |= exists;
          }
        } else {
          const Row<F.source, F.source_gate> samples(sum_.source, plane, {depth, row, 0});
          for (int i = 0; i < Count; ++i) {
            if (!Slides && start.column + i >= across.results) continue;
            across.for_each_source<false>(start.column + i, tap.column, [&](int column) {
              values[i] += samples.at(column);
              found = true;
            });
          }
        }
      });
    });
    return found;
  }

  // Gives `values`, which are zeros, what a tap multiplies for one result in neighbouring items.
  template <int Count>
  constexpr void gather_items(int summed, Position at, Position tap, Real (&values)[Count]) const {
    sum_.depth.for_each_source<F.plain>(at.depth, tap.depth, [&](int depth) {
      sum_.down.for_each_source<F.plain>(at.row, tap.row, [&](int row) {
        sum_.across.for_each_source<F.plain>(at.column, tap.column, [&](int column) {
          const Row<F.source, F.source_gate, Along::kItems> samples(
              sum_.source, {plane_.item, plane_.group, summed}, {depth, row, column});
          for (int i = 0; i < Count; ++i) {
            const Real sample = samples.at(i, plane_.item + i < sum_.items);
            values[i] = F.plain ? sample : values[i] + sample;
          }
        });
      });
    });
  }

  // The definition, term by term. It is slow, and serves where values are not finite.
  [[nodiscard]] constexpr Real sum_at(Position at) const {
    Real total = 0;
    for (int summed = 0; summed < sum_.summed && !is_nan(total); ++summed) {
      for (Position j; j.depth < sum_.depth.taps; ++j.depth) {
        for (j.row = 0; j.row < sum_.down.taps; ++j.row)
          add_terms(total, summed, at, j, sum_.across.taps);
      }
    }
    return total;
  }

  // Of one row of the filter, up to the column `end`.
  constexpr void add_terms(Real& total, int summed, Position at, Position j, int end) const {
    for (; j.column < end && !is_nan(total); ++j.column) {
      Real value[1] = {};
      if (gather(summed, at, j, value) || sum_.multiplies_padding)
        total += value[0] * tap(summed, j);
    }
  }

  [[nodiscard]] constexpr Real bias() const {
    if (sum_.bias == nullptr) return 0;
    return Io::template load<F.result>(sum_.bias, plane_.group * sum_.made + plane_.channel);
  }

  constexpr void store(Position at, Real total) const {
    total += bias();
    write<F.result_gate>(sum_.result, at, total);
    if constexpr (F.second_result) write<true>(sum_.second_result, at, total);
  }

 private:
  enum class Along : unsigned char { kColumns, kChannels, kItems };

  // The samples from one on.
  template <Scalar Element, bool Gated, Along Axis = Along::kColumns>
  class Row {
   public:
    constexpr Row(const GatedTensor& tensor, PlaneIndex plane, Position first)
        : tensor_(tensor),
          values_(start(tensor.values, plane, first)),
          gate_(Gated ? start(tensor.gate, plane, first) : nullptr) {}

    [[nodiscard]] constexpr Real at(int column, bool exists = true) const {
      const Real value =
          Io::template load_if<Element>(exists, values_, column * stride(tensor_.values));
      if constexpr (!Gated) return value;
      return value * Io::template load_if<Element>(exists, gate_, column * stride(tensor_.gate));
    }

   private:
    static constexpr long long stride(const SumTensor& tensor) {
      return Axis == Along::kColumns    ? tensor.strides[2]
             : Axis == Along::kChannels ? tensor.channel_stride
                                        : tensor.item_stride;
    }
    static constexpr char* start(const SumTensor& tensor, PlaneIndex plane, Position first) {
      return Io::opaque(static_cast<char*>(tensor.data) +
                        scalar_bytes(Element) * tensor.offset(plane, first));
    }

    const GatedTensor& tensor_;
    const char* values_;
    const char* gate_;
  };

  template <bool Gated>
  constexpr void write(const GatedTensor& tensor, Position at, Real value) const {
    if constexpr (Gated)
      value *= Io::template load<F.result>(tensor.gate.data, tensor.gate.offset(plane_, at));
    Io::template store<F.result>(tensor.values.data, tensor.values.offset(plane_, at), value);
  }

  const DirectSum& sum_;
  PlaneIndex plane_;
};

}  // namespace halfwave
