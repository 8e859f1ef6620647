// Moves a block's tile of some channels between a tensor, in either layout, and shared memory.
#pragma once

#include "kernels/dense/shape.h"
#include "kernels/device/io.cuh"
#include "kernels/device/scaling.cuh"

namespace halfwave {

template <DenseShape S>
class DenseTile {
 public:
  HW_INLINE DenseTile(const DenseArguments& arguments, int block) : arguments_(arguments) {
    int index = block;
    first_quad = S.quads * arguments.blocks_per_row.split(index);
    row = arguments.rows.split(index);
    group = index;

    index = row;
    const int plane = S.spacing > 0 ? 0 : planes_.planes.split(index);
    index += planes_.first_tile;
    HW_UNROLL
    for (int axis = 2; axis >= 0; --axis) {
      starts_[axis] = 0;
      if (kFilter || (S.spacing > 0 && axis < 2)) continue;
      const Window& window = planes_.cuts[axis].window;
      int tile = planes_.tiles[axis].split(index);
      const int phase = planes_.phases[axis].split(tile);
      starts_[axis] = window.first + tile * window.step + phase * window.phase_step;
    }
    item_ = index;
    origin_ = static_cast<char*>(planes_.data) +
              scalar_bytes(S.data) * (item_ * planes_.item_stride + group * planes_.group_stride);
    origin_ = ptx::opaque(origin_);
    offset_ = kQuad * first_quad * planes_.channel_stride;
    inside_ = S.spacing > 0 || advance(0, plane, offset_);
  }

  int first_quad;
  int row;  // Of the spectra.
  int group;

  HW_INLINE static Word* plane(int quad, int member) {
    return ptx::shared_memory() + quad * S.quad_words() + member * S.plane_words();
  }

  // Where the tables by channel have this plane of the block. Padding planes get the last channel.
  HW_INLINE int channel_index(int plane) const {
    return group * arguments_.exponents.group_stride +
           lesser(kQuad * first_quad + plane, planes_.channels - 1);
  }

  HW_INLINE int item_exponent() const {
    return arguments_.exponents.by_item[item_ * arguments_.exponents.item_stride + group];
  }

  // Scales the samples and rounds them to operands, with zeros around them.
  HW_INLINE void load() const {
    constexpr int kInFlight = lesser(kRounds, greater(32 / (kAccesses * Run::kWords), 1));
    const int shared_exponent = kFilter ? 0 : item_exponent();
    HW_ROLLED
    for (int round = 0; round < kRounds; round += kInFlight) {
      Run runs[kInFlight][kAccesses];
      HW_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const Unit unit = unit_of(round + i);
        HW_UNROLL
        for (int access = 0; access < kAccesses; ++access)
          runs[i][access].load_if(access < unit.channels, address(unit, access));
      }
      HW_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const Unit unit = unit_of(round + i);
        if (!unit.exists) break;
        HW_UNROLL
        for (int p = 0; p < kQuad; ++p) {
          const int index = kQuad * unit.quad + p;
          const Rescale scale(
              -(kFilter ? arguments_.exponents.by_channel[channel_index(index)] : shared_exponent));
          put(plane(unit.quad, p), unit.half, [&](int column) {
            return scale(kAccesses == 1 ? runs[i][0].get(p) : runs[i][p % kAccesses].get(column),
                         -0.F);
          });
        }
      }
    }
  }

  // The planes hold the tensor's own bits: the low halves of fp32 values in their first part.
  HW_INLINE void store() const {
    HW_UNROLL_4
    for (int round = 0; round < kRounds; ++round) {
      const Unit unit = unit_of(round);
      if (unit.channels <= 0) continue;
      Run runs[kAccesses];
      HW_UNROLL
      for (int i = 0; i < kQuad * kDataParts; ++i) {
        const int p = i / kDataParts;
        const int part = i % kDataParts;
        Word words[divide_up(kColumns, 2)];
        const auto* const halves = half_at(plane(unit.quad, p), part, unit.half);
        if constexpr (kColumns == 1) {
          words[0] = *halves;
        } else {
          load_words<kColumns / 2>(words, halves);
        }
        HW_UNROLL
        for (int column = 0; column < kColumns; ++column) {
          const int half = (kAccesses == 1 ? p : column) * kDataParts + part;
          runs[p % kAccesses].words[half / 2] |= (words[column / 2] >> column % 2 * 16 & 0xffff)
                                                 << half % 2 * 16;
        }
      }
      HW_UNROLL
      for (int access = 0; access < kAccesses; ++access)
        runs[access].store_if(access < unit.channels, address(unit, access));
    }
  }

 private:
  static constexpr bool kFilter =
      S.step == DenseStep::kFftFilter || S.step == DenseStep::kIfftFilter;
  // A thread moves a quad's values in kColumns columns at a time.
  static constexpr int kColumns = S.channels_last ? 1 : S.vector;
  static constexpr int kAccesses = S.channels_last ? kQuad / S.vector : kQuad;
  static constexpr int kPlaces = S.rows * S.columns / kColumns;
  static constexpr int kRounds = divide_up(S.quads * kPlaces, S.threads());
  static constexpr int kDataParts = scalar_bytes(S.data) / 2;

  struct Run : Values<S.data, S.vector> {
    static constexpr int kWords = greater(S.vector * kDataParts / 2, 2);
  };

  struct Unit {
    bool exists;
    int quad;
    int half;      // In a plane's part.
    int channels;  // That the tensor has here.
    unsigned offset;
  };

  // Adds the offset of the window's sample `index`, and tells whether the tensor has it.
  HW_INLINE bool advance(int axis, int index, unsigned& offset) const {
    const AxisCut& cut = planes_.cuts[axis];
    const int size = planes_.sizes[axis];
    const int sample = starts_[axis] + index * cut.window.pitch;
    offset +=
        1U * (S.repeats ? repeated_sample(cut.mode, sample, size) : sample) * planes_.strides[axis];
    const int before = S.repeats ? cut.before : 0;
    return index < cut.window.count &&
           static_cast<unsigned>(sample + before) < before + size + (S.repeats ? cut.after : 0U);
  }

  HW_INLINE Unit unit_of(int round) const {
    const unsigned index = round * S.threads() + ptx::thread_index();
    const int quad = S.channels_last ? index % S.quads : index / kPlaces;
    const unsigned position = (S.channels_last ? index / S.quads : index % kPlaces) * kColumns;
    const int row = position / S.columns;
    const int column = position % S.columns;
    unsigned offset = offset_ + 1U * kQuad * quad * planes_.channel_stride;
    const bool exists = index < S.quads * kPlaces;
    bool inside = exists & inside_;
    if constexpr (S.spacing > 0) {
      inside &= (position % S.spacing == 0) & advance(2, position / S.spacing, offset);
    } else {
      inside &= advance(1, row, offset);
      inside &= advance(2, column, offset);
    }
    return {exists, quad, 2 * S.row_words() * row + column,
            inside ? planes_.channels - kQuad * (first_quad + quad) : 0, offset};
  }

  HW_INLINE char* address(const Unit& unit, int access) const {
    return origin_ +
           1ULL * scalar_bytes(S.data) * (unit.offset + 1U * access * planes_.channel_stride);
  }

  HW_INLINE static unsigned short* half_at(Word* plane, int part, int half) {
    return reinterpret_cast<unsigned short*>(plane + part * S.part_words()) + half;
  }

  template <class ValueAt>
  HW_INLINE static void put(Word* plane, int half, ValueAt value) {
    Fragment<S.operand, divide_up(kColumns, 2)> operands;
    HW_UNROLL
    for (int i = 0; i < kColumns; i += 2)
      operands.set(i / 2, value(i), kColumns > 1 ? value((i + 1) % kColumns) : 0);
    HW_UNROLL
    for (int part = 0; part < S.parts(); ++part) {
      if constexpr (kColumns == 1) {
        *half_at(plane, part, half) = operands.part[part][0];
      } else {
        store_words<kColumns / 2>(operands.part[part], half_at(plane, part, half));
      }
    }
  }

  const DenseArguments& arguments_;
  const DensePlanes& planes_ = arguments_.planes;
  int starts_[3];
  int item_;
  char* origin_;
  unsigned offset_;
  bool inside_;
};

}  // namespace halfwave
