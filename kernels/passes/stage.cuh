// One stage of a transform, in place in shared memory. The twiddles between two stages are applied
// by the one that runs first, so a 16-bit point is rounded once on its way.
//
// Where a pass filters, the last stage forward and the first back are one, and the product with the
// filter's spectrum lies between them in registers.
#pragma once

#include "kernels/device/reduce.cuh"
#include "kernels/passes/butterflies.cuh"
#include "kernels/passes/view.cuh"

namespace halfwave::passes {

template <PassShape S, int Axis, int Index, bool Forward, bool Inverse>
class StageSweep {
 public:
  HW_INLINE StageSweep(const PassArguments& arguments, const Tile& tile, const Word* tables)
      : arguments_(arguments),
        tile_(tile),
        forward_(tables + kForwardMatrix),
        inverse_(tables + kInverseMatrix),
        twiddles_(reinterpret_cast<const Z*>(tables + kTwiddles)) {}

  HW_INLINE void run() {
    constexpr int kRounds = divide_up(kCount, kWarpButterflies * S.threads / 32);
    ptx::sync_block();
    if constexpr (S.on_tensor_cores()) {
      HW_UNROLL_4
      for (int round = 0; round < kRounds; ++round) transform(round);
    } else {
      HW_ROLLED
      for (int round = 0; round < kRounds; ++round) transform(round);
    }
    if constexpr (kFilters && S.measures) {
      const float energy = over_lanes(static_cast<float>(energy_), Plus());
      const int part = (tile_.chunk * S.threads + ptx::thread_index()) / 32;
      if (lane() == 0) arguments_.energies.at<float>(tile_.plane)[part] = energy;
    }
  }

 private:
  using Real = RealOf<S.operand>;
  using Z = Point<Real>;
  using Held = Points<S.operand>;
  static constexpr Stage kStage = S.dimension[Axis].stage[Index];
  static constexpr int kRadix = kStage.radix;
  static constexpr int kPitch = kStage.pitch;
  static constexpr int kTwiddles = kStage.twiddles[Inverse];
  // A stage that goes one way has one matrix.
  static constexpr int kForwardMatrix = kStage.matrix[!Forward];
  static constexpr int kInverseMatrix = kStage.matrix[Inverse];
  static constexpr bool kTwisted = S.twisted && Axis == kColumns && Index == 0;
  // Points from here on are zeros on the way in, and are not wanted on the way out.
  static constexpr int kRead = Forward && Index == 0 ? S.dimension[Axis].reach[0] : kRadix;
  static constexpr int kWritten = Inverse && Index == 0 ? S.dimension[Axis].reach[1] : kRadix;

  static constexpr Walk kWalk = S.butterfly_walk(Axis, Index, Inverse);
  static constexpr unsigned kCount = kWalk.count;
  static constexpr int kLanes = S.sharing_lanes();
  static constexpr int kOwn = S.own_butterflies();
  static constexpr int kWarpButterflies = 32 / kLanes * kOwn;
  static constexpr int kSlots = kOwn * divide_up(kRadix, kLanes);
  static constexpr int kRun = S.butterfly_run(Axis, Index, Inverse);
  using Run = Points<S.operand, kRun>;

  static constexpr bool kInnermost = Axis == S.outermost() && Index + 1 == S.dimension[Axis].stages;

  static constexpr bool kFilters = S.filters && kInnermost;
  static constexpr int kTogether = kOwn == 2 ? kRun : 1;
  using Factors = Points<S.operand == Scalar::kFp64 ? Scalar::kFp64 : Scalar::kFp32, kTogether>;

  // A thread's part in its butterflies.
  struct Share {
    Place places[kOwn];
    bool exists[kOwn];

    HW_INLINE explicit Share(unsigned first) {
      constexpr Place kStep = kWalk.step[0];
      constexpr bool kPairs = kOwn == 2 && kRun == 2;
      const unsigned row = thread_in<32>() / kLanes;
      HW_UNROLL
      for (int own = 0; own < kOwn; ++own) {
        const unsigned index = first + (kPairs ? 2 * row : row + 8 * own);
        exists[own] = kCount % kWarpButterflies == 0 || index < kCount;
        places[own] = add_steps(place_of<kWalk>(exists[own] ? index : 0), kStep, kPairs ? own : 0);
      }
    }

    static HW_INLINE int point(int slot) { return thread_in<kLanes>() + slot / kOwn * kLanes; }
    HW_INLINE const Place& place(int slot) const { return places[slot % kOwn]; }
    HW_INLINE bool has(int slot, int points) const {
      return exists[slot % kOwn] && point(slot) < points;
    }
    HW_INLINE Word* address(int slot) const {
      return in_tile<S.operand>(place(slot).shared + point(slot) * kPitch);
    }
  };

  HW_INLINE void transform(int round) {
    const unsigned first = (round * S.threads + thread_in<S.threads>()) / 32 * kWarpButterflies;
    if (first >= kCount) return;
    const Share share(first);
    Held held[kSlots];
    Z z[kSlots];
    Factors factors[kSlots / kTogether];
    if constexpr (kFilters) fetch_filter(share, factors);
    read(share, held);
    if constexpr (Forward) forward_(held, z);
    if constexpr (kFilters) filter(factors, z, held);
    if constexpr (Inverse) inverse_(held, z);
    HW_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) z[slot] = twiddled(share, slot, z[slot]);
    HW_UNROLL
    for (int slot = 0; slot < kSlots; slot += kRun) {
      if (share.has(slot, kWritten)) Run::of(z + slot).put(share.address(slot));
    }
  }

  static HW_INLINE void read(const Share& share, Held (&held)[kSlots]) {
    HW_UNROLL
    for (int slot = 0; slot < kSlots; slot += kRun) {
      Run run;
      if (share.has(slot, kRead)) run = Run::at(share.address(slot));
      if constexpr (kInnermost && S.first_shift > 0) run = run.times(1.F / (1 << S.first_shift));
      HW_UNROLL
      for (int i = 0; i < Run::kWords; ++i)
        held[slot + i / Held::kWords].words[i % Held::kWords] = run.words[i];
    }
  }

  // The filter's spectrum has its digits in the tile's order.
  HW_INLINE void fetch_filter(const Share& share, Factors (&factors)[kSlots / kTogether]) const {
    constexpr int kWidth = S.dimension[3].size() * S.dimension[3].chunks;
    constexpr int kHeight = S.dimension[2].size() * S.dimension[2].chunks;
    constexpr int kStride = Axis == 1 ? kHeight * kWidth : kWidth;
    const Z* const spectrum = arguments_.filters.at<Z>(tile_.plane);
    HW_UNROLL
    for (int slot = 0; slot < kSlots; slot += kTogether) {
      const int* const at = share.place(slot).at;
      const unsigned within =
          (Axis == 1 ? (tile_.origin[2] + at[2]) * kWidth : 0) + tile_.origin[3] + at[3];
      const unsigned lane = thread_in<kLanes>();
      const Z* const first =
          spectrum + (at[Axis] * kStride +
                      (S.weaves_filter() ? woven_offset(lane, within) : lane * kStride + within));
      factors[slot / kTogether].load_if(share.point(slot) < kRadix,
                                        first + slot / kOwn * kLanes * kStride);
    }
  }

  // With no way forward, the points are a spectrum already.
  HW_INLINE void filter(const Factors (&factors)[kSlots / kTogether], const Z (&z)[kSlots],
                        Held (&held)[kSlots]) {
    HW_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      const Z product = (Forward ? z[slot] : held[slot].point()) *
                        factors[slot / kTogether].point(slot % kTogether);
      if constexpr (S.measures) energy_ = add_energy(energy_, product);
      held[slot] = Held::of(&product);
    }
  }

  // The table has the stage's gain too.
  HW_INLINE Z twiddled(const Share& share, int slot, Z z) const {
    if constexpr (S.has_twiddles(Axis, Index, Inverse)) {
      constexpr int kSets = S.twiddle_sets(Axis, Index, Inverse);
      return z * (twiddles_ + share.place(slot).twiddle * kLanes +
                  thread_in<kLanes>())[slot / kOwn * kSets * kLanes];
    } else {
      constexpr Real kGain = Real{1} / (1 << kStage.shift);
      return kGain == 1 ? z : z * kGain;
    }
  }

  const PassArguments& arguments_;
  const Tile& tile_;
  Butterflies<S.operand, kRadix, false, kTwisted> forward_;
  Butterflies<S.operand, kRadix, true, kTwisted> inverse_;
  const Z* twiddles_;
  Real energy_ = 0;
};

}  // namespace halfwave::passes
