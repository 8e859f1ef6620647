// A level's middle step. At each frequency it is a convolution along the slots, summed directly.
//
// A thread makes a tile of neighbouring slots at one frequency. From one lag to the next, their
// operands move along by a slot, so each step loads one point of each spectrum.
#pragma once

#include "kernels/causal/fft.cuh"

namespace halfwave::causal {

template <LevelShape S>
class Products {
 public:
  // Neighbouring warps take neighbouring tiles, which share most of their operands.
  HW_INLINE explicit Products(const LevelArguments& arguments) : level_(arguments.level) {
    constexpr int kRuns = kSize / 32;
    int warp =
        S.shares_tile ? ptx::block_index() : ptx::block_index() * kWarps + ptx::thread_index() / 32;
    exists_ = warp < arguments.units;
    first_ = kTile * arguments.slots.split(warp);
    frequency_ = warp % kRuns * 32 + lane();
    channel_ = warp / kRuns;
    item_ = arguments.items.split(channel_);
  }

  // sums[j] = sum over lags of X[j - lag] H[lag]. A slot meets no spectrum of a later one.
  HW_INLINE void convolve() {
    if (!exists_) return;
    const int first = level_.past.first_slot + first_;
    const int last = level_.past.first_slot + level_.past.slots - 1;
    int depths[kTile];
    int deepest = lesser(lesser(first + kTile - 1, last), level_.filter.slots);
    if constexpr (S.packed) {
      const int own = level_.depth(lesser(first + lane() % kTile, last));
      deepest = static_cast<int>(ptx::warp_max(own));
      HW_UNROLL
      for (int j = 0; j < kTile; ++j) depths[j] = ptx::from_lane(j, own);
    }
    const Spectra source = spectra(level_.source, item_);
    const Spectra filter = spectra(level_.filter, item_);
    // X[first - lags + i], for the kTile lags after `lags`, is in `newer` from i = 0 on.
    Number newer[kTile], older[kTile], taps[kTile];
    HW_UNROLL
    for (int i = 0; i < kTile - 1; ++i) newer[i] = source(first, i);
    HW_ROLLED
    for (int lags = 0; lags < deepest; lags += kTile) {
      HW_UNROLL
      for (int i = 0; i < kTile; ++i) {
        older[kTile - 1 - i] = source(first - lags, -1 - i);
        taps[i] = filter(lags, 1 + i);
      }
      HW_UNROLL
      for (int i = 0; i < kTile; ++i) {
        if (lags + i >= deepest) break;
        HW_UNROLL
        for (int j = 0; j < kTile; ++j) {
          if (S.packed && lags + i >= depths[j]) continue;
          sums_[j] = add_product<false>(
              sums_[j], j > i ? newer[j - i - 1] : older[kTile + j - i - 1], taps[i]);
        }
      }
      HW_UNROLL
      for (int i = 0; i < kTile - 1; ++i) newer[i] = older[i];
    }
    store();
  }

  // sums[lag] = sum over the items, and the pieces j of each sequence, of Y[j] conj(X[j - lag]).
  HW_INLINE void correlate() {
    if (!exists_) return;
    HW_ROLLED
    for (int item = 0; item < level_.source.items; ++item) {
      const Spectra gradient = spectra(level_.source, item);
      const Spectra input = spectra(level_.filter, item);
      // The lanes look for the sequences that are long enough.
      HW_ROLLED
      for (int start = sharer(); start < level_.sequences.count; start += 32 * kSharers) {
        const int index = start + lane() * kSharers;
        const Interval own = level_.pieces_of(lesser(index, level_.sequences.count - 1));
        Word found = ptx::ballot(index < level_.sequences.count && own.end - own.first > first_);
        HW_ROLLED
        for (int i = 0; found != 0; ++i, found >>= 1) {
          if (found % 2 == 1)
            add_sequence(gradient, input, ptx::from_lane(i, own.first), ptx::from_lane(i, own.end));
        }
      }
    }
    if constexpr (S.shares_tile) add_up_sharers();
    if (sharer() == 0) store();
  }

 private:
  using Number = Point<RealOf<S.transform>>;
  static constexpr int kTile = S.kTile;
  static constexpr int kSize = S.size();
  static constexpr int kWarps = S.kProductThreads / 32;
  static constexpr int kSharers = S.shares_tile ? kWarps : 1;

  static HW_INLINE int sharer() { return ptx::thread_index() / 32 % kSharers; }

  // One line's, at this thread's frequency. The slots that were not transformed are zeros.
  struct Spectra {
    const Factor& factor;
    const Number* slot_zero;

    HW_INLINE Number operator()(int slot, int further, bool wanted = true) const {
      Vector<sizeof(Number) / 4> words{};
      ptx::load_if<sizeof(Number)>(wanted && factor.has(slot + further), words.word,
                                   slot_zero + 1LL * slot * kSize + further * kSize);
      return __builtin_bit_cast(Number, words);
    }
  };

  HW_INLINE Spectra spectra(const Factor& factor, int item) const {
    return {factor, static_cast<const Number*>(factor.spectra) +
                        level_.index(factor, item, channel_, 0) * kSize + frequency_};
  }

  HW_INLINE void add_sequence(const Spectra& gradient, const Spectra& input, int first, int end) {
    Number newer[kTile], older[kTile] = {}, gradients[kTile];
    HW_ROLLED
    for (int piece = first + first_; piece < end; piece += kTile) {
      HW_UNROLL
      for (int i = 0; i < kTile; ++i) {
        gradients[i] = gradient(piece, i, piece + i < end);
        newer[i] = input(piece - first_, i, piece + i < end);
      }
      HW_UNROLL
      for (int i = 0; i < kTile; ++i) {
        if (piece + i >= end) break;
        HW_UNROLL
        for (int j = 0; j < kTile; ++j)
          sums_[j] = add_product<true>(sums_[j], gradients[i],
                                       j > i ? older[kTile + i - j] : newer[i - j]);
      }
      HW_UNROLL
      for (int i = 0; i < kTile; ++i) older[i] = newer[i];
    }
  }

  HW_INLINE void add_up_sharers() {
    auto* const own = reinterpret_cast<Number*>(ptx::shared_memory()) + ptx::thread_index();
    HW_UNROLL
    for (int j = 0; j < kTile; ++j) own[j * S.kProductThreads] = sums_[j];
    ptx::sync_block();
    if (sharer() > 0) return;
    HW_UNROLL
    for (int i = kTile; i < kSharers * kTile; ++i) {
      const Number other = own[i % kTile * S.kProductThreads + i / kTile * 32];
      sums_[i % kTile] = {sums_[i % kTile].re + other.re, sums_[i % kTile].im + other.im};
    }
  }

  HW_INLINE void store() const {
    const int slots = level_.past.slots;
    Number* const own = static_cast<Number*>(level_.products) + frequency_ +
                        ((1LL * item_ * level_.channels + channel_) * slots + first_) * kSize;
    HW_UNROLL
    for (int j = 0; j < kTile; ++j) {
      if (first_ + j < slots) own[j * kSize] = sums_[j];
    }
  }

  const Level& level_;
  bool exists_;
  int item_;
  int channel_;
  int frequency_;
  int first_;  // Of the tile's slots, among those that are made.
  Number sums_[kTile] = {};
};

}  // namespace halfwave::causal
