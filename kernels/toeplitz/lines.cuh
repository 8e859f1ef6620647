// Repairs lines, with filters of any length. A warp takes a flagged tile, and goes through the
// taps that meet it a chunk at a time. It serves both gradients too, and tensors with gates.
#pragma once

#include "kernels/device/flagged.cuh"
#include "kernels/toeplitz/bands.cuh"

namespace halfwave {

template <ToeplitzShape S>
class ToeplitzLines {
 public:
  HW_INLINE explicit ToeplitzLines(const ToeplitzArguments& arguments) : arguments_(arguments) {}

  HW_INLINE void run() const {
    const int workers = (own_.workers() - 1) | 1;
    if (own_.worker() >= workers) return;
    // Any run of the list has about as many tiles as any other.
    FlaggedBlocks flagged(sum_, own_.worker(), workers, /*together=*/sum_.list.length != nullptr);
    const auto leads = [&](const PlaneBlock& block) { return leads_its_tile<S>(sum_, block); };
    bool cleared = false;
    for (PlaneBlock found; flagged.next(found, leads); cleared = true) {
      if (!cleared) own_.clear();
      repair(found);
    }
  }

 private:
  using Operands = PlaneSum<S.format, DeviceIo>;
  using Own = WarpTiles<S>;
  using Sums = Accumulator[1][S.tiles.blocks];

  HW_INLINE Word* band() const { return Own::filter_of(own_.warp); }
  // Zeros between tiles.
  HW_INLINE float* results() const { return reinterpret_cast<float*>(own_.tiles()); }

  HW_INLINE void repair(const PlaneBlock& found) const {
    const Operands operands(sum_, found.plane);
    const int start = 64 * found.block / S.width() * S.width();
    const Interval tile{start, lesser(start + S.width(), sum_.across.results)};
    const bool finite = sum_.flag(found.plane, found.block) == Flag::kSpoilt;
    const Interval taps =
        finite ? sum_.taps_to_sum(sum_.across, tile) : Interval{0, sum_.across.taps};
    // A tensor core cuts its sums short, which would add up over many chunks.
    Sums totals;
    bool all_nan = false;
    for (int summed = 0; summed < sum_.summed; ++summed) {
      HW_ROLLED
      for (int first = taps.first; first < taps.end && !all_nan; first += S.kChunkTaps) {
        stage(operands, summed, start, first);
        Sums sums;
        for_each_term<S.parts()>([&](int window_part, int filter_part) {
          multiply_bands<S>(own_.windows() + window_part * Own::kWindow.part,
                            BandsInShared<S>{band() + filter_part * S.filter_words()}, sums,
                            window_part + filter_part);
        });
        if (!add_if_finite(totals[0], sums[0]))
          all_nan = add_term_by_term(operands, summed, tile, first);
      }
    }
    store(operands, found.plane, tile, totals);
  }

  HW_INLINE void stage(const Operands& operands, int summed, int start, int first_tap) const {
    constexpr int kRounds = S.window_width() / (32 * 8);
    constexpr int kTaps = S.kChunkTaps / 32;
    float samples[kRounds][8] = {};
    float taps[kTaps];
    HW_UNROLL
    for (int i = 0; i < kRounds; ++i) {
      operands.template gather<true>(summed, {.column = start},
                                     {.column = first_tap + 8 * (32 * i + lane())}, samples[i]);
    }
    operands.read_taps(summed, {.column = first_tap + kTaps * lane()}, taps);
    ptx::sync_warp();
    HW_UNROLL
    for (int i = 0; i < kRounds * S.parts(); ++i) {
      float* const own = samples[i % kRounds];
      Word words[4];
      HW_UNROLL
      for (int j = 0; j < 4; ++j) words[j] = take_part<S.operand()>(own[2 * j], own[2 * j + 1]);
      store_words<4>(words, own_.windows() + i / kRounds * Own::kWindow.part +
                                16 * (i % kRounds * 32 + lane()));
    }
    HW_UNROLL
    for (int i = 0; i < kTaps; ++i) put_tap<S>(band(), kTaps * lane() + i, taps[i]);
    ptx::sync_warp();
  }

  // A zero of the band makes a NaN of a sample that is not finite. Returns whether all are NaN.
  HW_INLINE bool add_term_by_term(const Operands& operands, int summed, Interval tile,
                                  int first_tap) const {
    const int end = lesser(first_tap + S.kChunkTaps, sum_.across.taps);
    bool all_nan = true;
    HW_ROLLED
    for (int at = tile.first + lane(); at < tile.end; at += 32) {
      float& total = results()[at - tile.first];
      operands.add_terms(total, summed, {.column = at}, {.column = first_tap}, end);
      all_nan &= is_nan(total);
    }
    return ptx::ballot(!all_nan) == 0;
  }

  HW_INLINE void store(const Operands& operands, PlaneIndex plane, Interval tile,
                       const Sums& totals) const {
    ptx::sync_warp();
    HW_UNROLL
    for (int i = 0; i < 4 * S.tiles.blocks; ++i) {
      const int row = lane() / 4 + i / 2 % 2 * 8;
      results()[row * S.tiles.columns() + i / 4 * 8 + lane() % 4 * 2 + i % 2] +=
          totals[0][i / 4].at[i % 4];
    }
    ptx::sync_warp();
    HW_UNROLL_4
    for (int i = 0; i < S.width() / 32; ++i) {
      const int at = tile.first + 32 * i + lane();
      float& total = results()[at - tile.first];
      if (at < tile.end && sum_.flag(plane, tile.first / 64 + i / 2) != Flag::kRight)
        operands.store({.column = at}, total);
      total = 0;
    }
  }

  const ToeplitzArguments& arguments_;
  const DirectSum& sum_ = arguments_.sum;
  const Own own_{arguments_};
};

}  // namespace halfwave
