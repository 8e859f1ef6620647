// The way of a warp group's planes from main memory to its tensor cores.
#pragma once

#include "kernels/device/scaling.cuh"
#include "kernels/plane/channels_last.cuh"
#include "kernels/plane/io.cuh"

namespace halfwave {

// Brings a warp group one plane after another, each scaled and rounded to operands. Each plane is
// fetched or collected, then measured and published.
template <PlaneShape S, PlaneSide Side, Slot ReductionSlot>
class PlaneReader {
 public:
  HW_INLINE PlaneReader(const PlaneWarpGroup<S>& warp_group, Word* memory)
      : warp_group_(warp_group), row_blocks_(memory) {}

  // Starts loading a plane into registers.
  HW_INLINE void fetch(const PlaneView<Side>& plane) {
    HW_UNROLL
    for (int i = 0; i < kOwn; ++i)
      own_[i].load(plane, own_row_block(i), own_row_block(i) < kRowBlocks);
  }

  // Takes a channels-last plane from where the group has put it.
  template <BlockGrid Grid>
  HW_INLINE void collect(Word* staged) {
    HW_UNROLL
    for (int i = 0; i < kOwn; ++i) {
      own_[i] = {};
      if (own_row_block(i) < kRowBlocks)
        own_[i].load(staged_row_block<Side, Grid>(staged, own_row_block(i)));
    }
  }

  // Starts bringing a plane into L2, which takes no registers.
  HW_INLINE void prefetch(const PlaneView<Side>& plane) const {
    constexpr int kStride = 64 / scalar_bytes(Side.data);  // What L2 fetches on a miss.
    const int own = 32 * warp_group_.member() + lane();
    if constexpr (Side.across.whole() && Side.down.whole()) {
      const int last = (plane.down.size - 1) * plane.row_bytes + plane.across.size * plane.kBytes;
      HW_UNROLL
      for (int first = 0; first < Side.extent.rows * Side.extent.columns;
           first += 32 * kWarps * kStride) {
        const int column = first + own * kStride;
        ptx::prefetch_to_l2_if(plane.exists && column * plane.kBytes < last,
                               plane.address(0, own * kStride, 0, first));
      }
    } else {
      constexpr unsigned kSegments = divide_up(Side.extent.columns, kStride);  // In a row.
      HW_UNROLL
      for (int first = 0; first < Side.extent.rows * kSegments; first += 32 * kWarps) {
        const int row = (first + own) / kSegments;
        const int column =
            lesser((first + own) % kSegments * kStride + kStride / 2, Side.extent.columns - 8);
        ptx::prefetch_to_l2_if(plane.exists && plane.down.holds(row) && plane.across.holds(column),
                               plane.address(row, column));
      }
    }
  }

  // Waits for the plane. The warp group must sync before `publish`.
  HW_INLINE void measure() { peak_ = warp_group_.start_max(ReductionSlot, Raw::peak(own_)); }

  // Returns the exponent that undoes the scale, which is at least `least`. The warp group must sync
  // before `get`.
  HW_INLINE int publish(int least = kLeastExponent) {
    constexpr Word kInfinity = 0x7f800000;
    Word peak = warp_group_.finish_max(ReductionSlot, peak_);
    // Such a plane is lost under any scale, and must not flush the later ones to zero.
    if (S.is_volume() && peak == kInfinity) peak = 0;
    const int exponent = greater(scale_exponent(peak, S.peak_exponent), least);
    const float scale = power_of_two(-exponent);
    HW_UNROLL
    for (int i = 0; i < kOwn; ++i) {
      if (own_row_block(i) < kRowBlocks)
        row_blocks_.put(own_row_block(i), own_[i].template scaled<S.operand>(scale));
    }
    return exponent;
  }

  HW_INLINE auto get(int row_block) const { return row_blocks_.get(row_block); }

  // Of this lane's measured samples.
  HW_INLINE float sum() const {
    float total = -0.F;
    HW_UNROLL
    for (int i = 0; i < kOwn; ++i) total += own_[i].sum(own_row_block(i));
    return total;
  }

 private:
  using Raw = Samples<Side>;
  static constexpr int kWarps = S.group_warps();
  static constexpr int kRowBlocks = Side.extent.rows / 8;
  static constexpr int kOwn = divide_up(kRowBlocks, kWarps);

  // Counted from the last warp, which has the least to do at the plane's other end.
  HW_INLINE int own_row_block(int i) const {
    return i * kWarps + kWarps - 1 - warp_group_.member();
  }

  PlaneWarpGroup<S> warp_group_;
  Raw own_[kOwn];
  Word peak_ = 0;
  FragmentArray<FragmentB<S.operand, Side.extent.columns>, kRowBlocks, kWarps == 1> row_blocks_;
};

template <PlaneShape S>
HW_INLINE Word* own_memory(const PlaneWarpGroup<S>& warp_group) {
  return warp_group_memory<S>(warp_group.worker(), warp_group.channel());
}

// What a warp group reads in each step: the source and, for the taps' gradient, the input.
template <PlaneShape S>
struct PlaneReaders {
  HW_INLINE explicit PlaneReaders(const PlaneWarpGroup<S>& warp_group)
      : source(warp_group, own_memory(warp_group)),
        input(warp_group, own_memory(warp_group) + kMemory.warp_group_input) {}

  HW_INLINE void measure() {
    source.measure();
    if constexpr (S.pass.grad_taps) input.measure();
  }

  static constexpr PlaneMemory kMemory{S};

  PlaneReader<S, S.source, kSourceSlot> source;
  PlaneReader<S, S.input, kInputSlot> input;
};

}  // namespace halfwave
