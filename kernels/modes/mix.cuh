// Mixes channels at each mode: a batch of small complex matrix products in fp32, with the batch
// axis last in memory. So lanes run along the modes, and a block takes a tile of each product.
#pragma once

#include "kernels/device/io.cuh"
#include "kernels/device/point.cuh"
#include "kernels/modes/shape.h"

namespace halfwave::modes {

template <MixShape S>
class Mix {
 public:
  HW_INLINE explicit Mix(const MixArguments& arguments) : arguments_(arguments) {
    group_ = ptx::block_index();
    outer_ = arguments.outer_tiles.split(group_) * S.kSide * S.outers;
    inner_ = arguments.inner_tiles.split(group_) * S.kSide * S.inners;
    mode_ = arguments.mode_tiles.split(group_) * S.kModes;
    HW_UNROLL
    for (int i = 0; i < kCopies; ++i) sources_[i] = source(i * S.kThreads + ptx::thread_index());
  }

  HW_INLINE void run() {
    HW_ROLLED
    for (int step = 0; step + 1 < S.kSteps; ++step) start_step(step);
    Z sums[S.outers][S.inners] = {};
    HW_ROLLED
    for (int step = 0; step * S.kStepTerms < arguments_.terms; ++step) {
      ptx::finish_copy_groups<S.kSteps - 2>();
      ptx::sync_block();
      start_step(step + S.kSteps - 1);
      add_step(step, sums);
    }
    const int mode = mode_ + ptx::thread_index() % S.kModes;
    HW_UNROLL
    for (int i = 0; i < S.outers * S.inners; ++i) {
      const int outer = outer_ + outer_team() + S.kSide * (i / S.inners);
      const int inner = inner_ + inner_team() + S.kSide * (i % S.inners);
      const long long plane =
          (1LL * outer * arguments_.groups + group_) * arguments_.second.count + inner;
      if (outer < arguments_.first.count && inner < arguments_.second.count &&
          mode < arguments_.modes)
        reinterpret_cast<Z*>(arguments_.result)[plane * arguments_.modes + mode] =
            sums[i / S.inners][i % S.inners];
    }
  }

 private:
  using Z = Point<float>;
  static constexpr int kPieces = S.planes() * S.kModes / S.vector;  // Of one term.
  static constexpr int kCopies = divide_up(kPieces, S.kThreads);

  struct Source {
    const Z* next;
    long long step;
    bool exists;
  };

  static HW_INLINE int outer_team() { return ptx::thread_index() / (S.kModes * S.kSide); }
  static HW_INLINE int inner_team() { return ptx::thread_index() / S.kModes % S.kSide; }

  // A step is [term, plane, mode], with the first factor's planes before the second's.
  static HW_INLINE Z* in_step(int step, int term) {
    return reinterpret_cast<Z*>(ptx::shared_memory() + step % S.kSteps * S.step_words()) +
           term * S.planes() * S.kModes;
  }

  HW_INLINE Source source(int piece) const {
    const int plane = piece * S.vector / S.kModes;
    const int mode = mode_ + piece * S.vector % S.kModes;
    const bool is_first = plane < S.kSide * S.outers;
    const MixFactor factor = is_first ? arguments_.first : arguments_.second;
    const int own = is_first ? outer_ + plane : inner_ + plane - S.kSide * S.outers;
    return {reinterpret_cast<const Z*>(factor.data) + own * factor.own + group_ * factor.group +
                mode * factor.mode,
            factor.term, own < factor.count && mode < arguments_.modes};
  }

  // What does not exist becomes zeros.
  HW_INLINE void start_step(int step) {
    HW_UNROLL
    for (int i = 0; i < S.kStepTerms * kCopies; ++i) {
      Source& own = sources_[i % kCopies];
      const int piece = i % kCopies * S.kThreads + ptx::thread_index();
      if (kPieces % S.kThreads != 0 && piece >= kPieces) continue;
      ptx::start_copy_of<8 * S.vector>(
          own.exists && step * S.kStepTerms + i / kCopies < arguments_.terms,
          in_step(step, i / kCopies) + piece * S.vector, own.next);
      own.next += own.step;
    }
    ptx::end_copy_group();
  }

  static HW_INLINE void add_step(int step, Z (&sums)[S.outers][S.inners]) {
    HW_UNROLL
    for (int term = 0; term < S.kStepTerms; ++term) {
      const Z* const planes = in_step(step, term) + ptx::thread_index() % S.kModes;
      HW_UNROLL
      for (int i = 0; i < S.outers * S.inners; ++i) {
        const Z x = planes[(outer_team() + S.kSide * (i / S.inners)) * S.kModes];
        const Z y = planes[(inner_team() + S.kSide * (S.outers + i % S.inners)) * S.kModes];
        Z& sum = sums[i / S.inners][i % S.inners];
        sum = add_product<S.conjugates[1]>(sum, S.conjugates[0] ? x.conjugate() : x, y);
      }
    }
  }

  const MixArguments& arguments_;
  int group_;
  int outer_;
  int inner_;
  int mode_;
  Source sources_[kCopies];
};

}  // namespace halfwave::modes
