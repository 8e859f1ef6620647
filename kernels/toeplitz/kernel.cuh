// Depthwise convolution as direct sums on tensor cores: all of it, or the tiles that are flagged.
// The input's gradient is the same with the filter reversed.
#pragma once

#include "kernels/device/epilogue.cuh"
#include "kernels/device/flagged.cuh"
#include "kernels/toeplitz/bands.cuh"
#include "kernels/toeplitz/traffic.cuh"

namespace halfwave {

template <ToeplitzShape S>
class ToeplitzConvolution {
 public:
  HW_INLINE explicit ToeplitzConvolution(const ToeplitzArguments& arguments)
      : arguments_(arguments) {}

  HW_INLINE void run() {
    TileBatch batch = S.repairs ? next_flagged() : own_.first_batch();
    if (!own_.exists(batch)) return;
    auto traffic = traffic_of<S>(arguments_);
    traffic.start(batch);
    take_filter(batch.channel);

    while (own_.exists(batch)) {
      Accumulator sums[kRows][kBlocks];
      HW_ROLLED
      for (int depth = 0; depth < S.depth_taps; ++depth) {
        traffic.await(batch, depth);
        multiply(depth, sums);
      }
      const bool finite = put_results(sums);
      const TileBatch next = S.repairs ? next_flagged() : own_.after(batch);
      traffic.release(next);
      if (ptx::ballot(!finite) != 0) redo_what_is_not_finite(batch);
      traffic.store(batch);
      if (S.repairs && own_.exists(next) && next.channel != batch.channel)
        take_filter(next.channel);
      batch = next;
    }
  }

 private:
  using Operands = PlaneSum<S.format, DeviceIo>;
  using Own = WarpTiles<S>;
  static constexpr TileLayout kWindow = Own::kWindow;
  static constexpr TileLayout kTile = Own::kTile;
  static constexpr int kRows = S.tiles.group_rows;
  static constexpr int kBlocks = S.tiles.blocks;
  static constexpr int kBandWords = S.band_words();
  static constexpr int kFilterWords = S.filter_words();

  HW_INLINE Word* bands(int depth = 0) const {
    return S.stacked() ? Own::filter_of(depth)
                       : Own::filter_of(own_.warp) + depth * S.row_taps * kBandWords;
  }

  HW_INLINE void multiply(int depth, Accumulator (&sums)[kRows][kBlocks]) const {
    if constexpr (S.holds_bands()) {
      multiply_bands<S>(own_.windows(), held_, sums);
    } else {
      for_each_term<S.parts()>([&](int window_part, int filter_part) {
        multiply_bands<S>(own_.windows(depth) + window_part * kWindow.part,
                          BandsInShared<S>{bands(depth) + filter_part * kFilterWords}, sums,
                          window_part + filter_part);
      });
    }
  }

  HW_INLINE TileBatch next_flagged() {
    PlaneBlock found;
    const auto leads = [&](const PlaneBlock& block) { return leads_its_tile<S>(sum_, block); };
    return flagged_.next(found, leads) ? own_.batch_with(found) : TileBatch{0, arguments_.tiles};
  }

  HW_INLINE void take_filter(int channel) {
    constexpr int kFilterRows = S.depth_taps * S.row_taps;
    constexpr int kInFlight = lesser(divide_up(kFilterRows * (8 * S.band - 7), 32), 12);
    const int count = kFilterRows * sum_.across.taps;
    const char* const filter =
        static_cast<const char*>(sum_.filters.values.data) +
        scalar_bytes(S.format.filters) * sum_.filters.values.offset({0, channel, 0});
    bool finite = true;
    HW_ROLLED
    for (int first = lane(); first < count; first += 32 * kInFlight) {
      float taps[kInFlight];
      HW_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        taps[i] = DeviceIo::load_if<S.format.filters>(first + 32 * i < count, filter,
                                                      (first + 32 * i) * arguments_.tap_stride);
      }
      HW_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        finite &= is_finite(taps[i]);
        int row = first + 32 * i;
        const int column = arguments_.taps_across.split(row);
        if (S.stacked()) row -= own_.warp * S.row_taps;
        if (static_cast<unsigned>(row) >= kFilterWords / kBandWords) continue;
        put_tap<S>(Own::filter_of(own_.warp) + row * kBandWords,
                   arguments_.lead + column * arguments_.dilation_across, taps[i]);
      }
    }
    // Padding is skipped here, and an infinite tap makes NaNs of it. So then all is redone.
    bias_ = ptx::ballot(!finite) == 0 ? Operands(sum_, {0, channel, 0}).bias()
                                      : __builtin_bit_cast(float, ~Word{0});
    ptx::sync_warp();
    if constexpr (S.holds_bands()) held_.load({bands()});
  }

  // Returns whether this lane's results are finite. One column tells for its whole block.
  HW_INLINE bool put_results(const Accumulator (&sums)[kRows][kBlocks]) const {
    const Epilogue<RescaleInRange> epilogue(0, bias_);
    float zeros[2] = {};
    HW_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int group = lane() / 4 + 8 * half;
      if (Own::is_idle(group)) continue;
      char* const own =
          own_.tiles() + Own::template group_start<kTile>(group) + kTile.offset(0, lane() % 4 * 2);
      HW_UNROLL
      for (int i = 0; i < kRows * kBlocks; ++i) {
        const float* const pair = sums[i / kBlocks][i % kBlocks].at + 2 * half;
        zeros[half] = ptx::multiply_add(pair[0], 0, zeros[half]);
        epilogue.template store<S.format.result, 2>(pair, [&](const auto& values) {
          store_words<kTile.element / 2>(values.words,
                                         own + kTile.offset(i / kBlocks, i % kBlocks * 8));
        });
      }
    }
    return zeros[0] + zeros[1] == 0 && !is_nan(bias_);
  }

  // A zero of the band makes a NaN of a sample that is not finite, where direct convolution would
  // never meet it.
  HW_INLINE void redo_what_is_not_finite(TileBatch batch) const {
    ptx::sync_warp();
    HW_ROLLED
    for (int i = lane(); i < S.tiles.count * S.height() * S.width(); i += 32) {
      const int index = i / (S.height() * S.width());
      const int row = i / S.width() % S.height();
      const int column = i % S.width();
      const auto [exists, item, corner] = own_.tile(batch, index);
      const Position at{corner.depth, corner.row + row * S.row_step, corner.column + column};
      char* const own = own_.tiles() + index * kTile.tile + kTile.offset(row, column);
      const bool is_result = exists && at.depth < sum_.depth.results && sum_.row_length(at) > 0;
      if (!is_result || is_finite(load_scalar<S.format.result>(own, 0))) continue;
      const Operands operands(sum_, {item, batch.channel, 0});
      store_scalar<S.format.result>(own, 0, operands.sum_at(at) + operands.bias());
    }
  }

  const ToeplitzArguments& arguments_;
  const DirectSum& sum_ = arguments_.sum;
  const Own own_{arguments_};
  FlaggedBlocks flagged_{sum_, own_.worker(), own_.workers(), /*together=*/true};
  BandsInRegisters<S> held_;
  float bias_ = 0;
};

}  // namespace halfwave
