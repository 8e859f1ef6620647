// The way of a team's planes from main memory to its tensor cores.
#pragma once

#include "kernels/cuda/device/plane_io.cuh"
#include "kernels/cuda/device/scaling.cuh"
#include "kernels/cuda/device/team.cuh"

namespace halfwave {

// Brings a team one plane after another, each scaled and rounded to operands.
template <PlaneShape S, PlaneExtent Extent, Slot ReductionSlot>
class PlaneReader {
 public:
  HW_INLINE PlaneReader(const TeamOf<S>& team, const PlaneView<S.data>& first, Word* memory)
      : team_(team), next_(first), bands_(memory) {}

  // Starts loading the next plane into registers.
  HW_INLINE void fetch(bool exists) {
    HW_UNROLL
    for (int i = 0; i < kOwn; ++i)
      fetched_[i].load(next_, own_band(i), exists && own_band(i) < kBands);
    next_.advance();
  }

  // Starts bringing the plane `ahead` of the next into L2, which takes no registers.
  HW_INLINE void prefetch(int ahead, bool exists) const {
    constexpr int kStride = 64;  // What L2 fetches on a miss.
    const unsigned last =
        (next_.rows - 1) * next_.row_bytes + next_.columns * scalar_bytes(S.data) - 1;
    const char* const plane = next_.start + ahead * next_.step;
    HW_UNROLL
    for (int first = 0; first < Extent.rows * Extent.columns * scalar_bytes(S.data);
         first += 32 * kWarps * kStride) {
      const unsigned offset = first + (32 * team_.member() + lane()) * kStride;
      ptx::prefetch_to_l2_if(exists && offset <= last, plane + offset);
    }
  }

  // Waits for that plane. The team must sync before `publish`, and again before `get`.
  HW_INLINE void measure() { peak_ = team_.offer(ReductionSlot, Raw::peak(fetched_)); }

  // Returns the exponent that undoes the scale.
  HW_INLINE int publish() {
    const int exponent = scale_exponent(team_.collect(ReductionSlot, peak_), S.peak_exponent);
    const float scale = power_of_two(-exponent);
    HW_UNROLL
    for (int i = 0; i < kOwn; ++i) {
      if (own_band(i) < kBands)
        bands_.put(own_band(i), fetched_[i].template scaled<S.operand>(scale));
    }
    return exponent;
  }

  HW_INLINE auto get(int band) const { return bands_.get(band); }

  // Of this lane's fetched samples.
  HW_INLINE float sum() const {
    float total = 0;
    HW_UNROLL
    for (int i = 0; i < kOwn; ++i) total += fetched_[i].sum();
    return total;
  }

 private:
  using Raw = Samples<S.data, Extent>;
  static constexpr int kWarps = S.team_warps();
  static constexpr int kBands = Extent.rows / 8;
  static constexpr int kOwn = divide_up(kBands, kWarps);

  // Counted from the last warp, which has the least to do at the plane's other end.
  HW_INLINE int own_band(int i) const { return i * kWarps + kWarps - 1 - team_.member(); }

  TeamOf<S> team_;
  PlaneView<S.data> next_;
  Raw fetched_[kOwn];
  Word peak_ = 0;
  Shelf<Band<S.operand, Extent.columns>, kBands, kWarps == 1> bands_;
};

}  // namespace halfwave
