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
  HW_INLINE explicit Products(const LevelArguments& arguments)
      : arguments_(arguments), own_(tile_of(ptx::block_index())) {}

  // sums[j] = sum over lags of X[j - lag] H[lag]. A slot meets no spectrum of a later one.
  HW_INLINE void convolve() {
    const int first = level_.past.first_slot + own_.first;
    const int last = level_.past.first_slot + level_.past.slots - 1;
    int depths[kTile];
    int deepest = lesser(lesser(first + kTile - 1, last), level_.filter.slots);
    if constexpr (S.packed) {
      const int own = level_.depth(lesser(first + lane() % kTile, last));
      deepest = static_cast<int>(ptx::warp_max(own));
      HW_UNROLL
      for (int j = 0; j < kTile; ++j) depths[j] = ptx::from_lane(j, own);
    }
    const Spectra source = spectra(level_.source, own_.item);
    const Spectra filter = spectra(level_.filter, own_.item);
    // The lags from `lags + 1` on meet the slots from `start` on in one triangle of products, and
    // those before it in another.
    Number newer[kTile], older[kTile], taps[kTile];
    HW_UNROLL
    for (int i = 0; i < kTile; ++i) newer[i] = source(first - 1, i);
    prefetch();
    HW_ROLLED
    for (int lags = 0; lags < deepest; lags += kTile) {
      const int start = first - 1 - lags;
      const auto add_triangle = [&](const Number(&slots)[kTile], bool before) {
        HW_UNROLL
        for (int i = 0; i < kTile; ++i) {
          if (lags + i >= deepest) break;
          HW_UNROLL
          for (int j = 0; j < kTile; ++j) {
            if ((j < i) != before || (S.packed && lags + i >= depths[j])) continue;
            sums_[j] = add_product<false>(sums_[j], slots[(kTile + j - i) % kTile], taps[i]);
          }
        }
      };
      HW_UNROLL
      for (int i = 0; i < kTile; ++i) taps[i] = filter(lags, 1 + i);
      HW_UNROLL
      for (int i = kTile - 1; i >= 0; --i) older[i] = source(start, i - kTile);
      add_triangle(newer, /*before=*/false);
      if (start <= level_.source.first_slot) break;
      add_triangle(older, /*before=*/true);
      HW_UNROLL
      for (int i = 0; i < kTile; ++i) newer[i] = older[i];
    }
    store();
  }

  // sums[lag] = sum over the items, and the pieces j of each sequence, of Y[j] conj(X[j - lag]).
  HW_INLINE void correlate() {
    HW_ROLLED
    for (int item = 0; item < level_.source.items; ++item) {
      const Spectra gradient = spectra(level_.source, item);
      const Spectra input = spectra(level_.filter, item);
      // The lanes look for the sequences that are long enough.
      HW_ROLLED
      for (int start = sharer(); start < level_.sequences.count; start += 32 * kSharers) {
        const int index = start + lane() * kSharers;
        const Interval own = level_.pieces_of(lesser(index, level_.sequences.count - 1));
        Word found =
            ptx::ballot(index < level_.sequences.count && own.end - own.first > own_.first);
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
  static constexpr int kTile = S.tile;
  static constexpr int kSize = S.size();
  static constexpr int kWarps = S.kProductThreads / 32;
  static constexpr int kSharers = S.shares_tile ? kWarps : 1;

  static HW_INLINE int sharer() { return ptx::thread_index() / 32 % kSharers; }

  struct Tile {
    int item;
    int channel;
    int frequency;
    int first;  // Of its slots, among those that are made.
  };

  // A block's warps take the same slots, and so end together. Neighbouring blocks take neighbouring
  // slots, which share most of their operands.
  HW_INLINE Tile tile_of(int block) const {
    constexpr int kWidth = S.kProductThreads / kSharers;
    const int first = kTile * arguments_.slots.split(block);
    const int frequency = block % (kSize / kWidth) * kWidth + ptx::thread_index() % kWidth;
    int channel = block / (kSize / kWidth);
    const int item = arguments_.items.split(channel);
    return {item, channel, frequency, first};
  }

  // Sends for a later block's share of the spectra: a block is too brief to wait for main memory.
  HW_INLINE void prefetch() const {
    constexpr int kLanes = 128 / sizeof(Number);  // That share a line of the cache.
    const int block = ptx::block_index() + arguments_.grid;
    const Tile tile = tile_of(block);
    const auto send_for = [&](const Factor& factor, int slot, bool wanted) {
      ptx::prefetch_to_l2_if(wanted && block < arguments_.units && factor.has(slot),
                             static_cast<const Number*>(factor.spectra) + tile.frequency +
                                 level_.index(factor, tile.item, tile.channel, slot) * kSize);
    };
    if (lane() % kLanes >= kTile) return;
    send_for(level_.source, level_.past.first_slot + tile.first + lane() % kLanes - 1, true);
    send_for(level_.filter, tile.first + lane() % kLanes + 1, tile.item < level_.filter.items);
  }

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
                        level_.index(factor, item, own_.channel, 0) * kSize + own_.frequency};
  }

  HW_INLINE void add_sequence(const Spectra& gradient, const Spectra& input, int first, int end) {
    Number newer[kTile], older[kTile] = {}, gradients[kTile];
    HW_ROLLED
    for (int piece = first + own_.first; piece < end; piece += kTile) {
      HW_UNROLL
      for (int i = 0; i < kTile; ++i) {
        gradients[i] = gradient(piece, i, piece + i < end);
        newer[i] = input(piece - own_.first, i, piece + i < end);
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
    Number* const own =
        static_cast<Number*>(level_.products) + own_.frequency +
        ((1LL * own_.item * level_.channels + own_.channel) * slots + own_.first) * kSize;
    HW_UNROLL
    for (int j = 0; j < kTile; ++j) {
      if (own_.first + j < slots) own[j * kSize] = sums_[j];
    }
  }

  const LevelArguments& arguments_;
  const Level& level_ = arguments_.level;
  const Tile own_;
  Number sums_[kTile] = {};
};

}  // namespace halfwave::causal
