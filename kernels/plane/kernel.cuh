// Depthwise convolution of images and volumes, forward and backward: load, scale, transform,
// product, inverse and store, with no spectrum ever in main memory.
//
// A block serves a few channels, and each of its workers takes every so-many-th tile of them. A
// warp keeps its warp tiles of every running sum in registers for the whole loop. While one plane
// is transformed, the next is on its way into registers, and the one after it into L2.
#pragma once

#include "kernels/plane/gradients.cuh"
#include "kernels/plane/reader.cuh"
#include "kernels/plane/tables.cuh"

namespace halfwave {

template <PlaneShape S>
class PlaneConvolution {
 public:
  HW_INLINE PlaneConvolution(const PlaneArguments& arguments, const PlaneTables& tables)
      : arguments_(arguments), all_tables_(tables) {}

  HW_INLINE void run() {
    int tile = slice_ * S.block.workers + warp_group_.worker();
    if constexpr (S.is_volume()) {
      prepare_channel();
      for (; tile < arguments_.tiles; tile += arguments_.slices * S.block.workers) {
        exponent_ = kLeastExponent;
        for_each_kept([](Accumulator& z) { z = {}; });
        convolve_sequence(tile, [] {});
      }
    } else {
      convolve_sequence(tile, [&] { prepare_channel(); });
    }

    if constexpr (S.pass.grad_taps || S.pass.grad_bias) ptx::sync_block();
    if constexpr (S.pass.grad_bias)
      write_bias_gradient(warp_group_, bias_, arguments_, slice_, channel());
    if constexpr (S.pass.grad_taps) {
      taps_gradient_.finish(warp_group_, all_tables_.taps, arguments_, slice_, channel());
    }
  }

 private:
  static constexpr PlaneMemory kMemory{S};
  static constexpr bool kAlone = S.group_warps() == 1;
  static constexpr bool kChannelsLast = S.source.channels_last;
  static constexpr int kChunks = S.channels_last_chunks();
  static constexpr bool kFetchesLate = S.fetches_late();
  // A small plane takes less time than a trip to main memory.
  static constexpr int kPlanesAhead = S.source.extent.rows * S.source.extent.columns > 1024 ? 1 : 2;
  // Products under way at once. More hide latency, where there are registers for them.
  static constexpr int kGroup = S.pass.grad_taps && !kAlone ? 2 : 4;

  template <PlaneSide Side>
  using Half = HalfSpectrum<S.operand, S.block.warp_tiles, Side.extent.rows, kGroup>;
  using Inverse =
      Ifft<S.operand, S.block.warp_tiles, S.fft_rows, S.fft_columns, S.result.extent.rows, kGroup>;

  // A tall result fills a lone warp's registers until all but its last 16 rows are written.
  static constexpr bool kFetchesLast = kFetchesLate && kAlone && !kChannelsLast && !S.is_volume() &&
                                       S.pass.result && Inverse::kRowTiles >= 4;

  HW_INLINE int channel() const { return first_channel_ + warp_group_.channel(); }
  HW_INLINE Word* own_memory() const {
    return warp_group_memory<S>(warp_group_.worker(), warp_group_.channel());
  }

  HW_INLINE void prepare_channel() {
    tables_.fill(all_tables_, warp_group_);
    if constexpr (S.pass.result) {
      // Warp groups beyond the last channel go through the motions, since the others wait for them.
      const int real = lesser(channel(), arguments_.channels - 1);
      if (!S.pass.backward && arguments_.bias)
        bias_ = load_scalar<S.taps.data>(arguments_.bias, real);
      filter_.make(warp_group_, arguments_.taps, real, all_tables_.taps);
      ptx::sync_block();
      filter_.normalise(warp_group_);
    }
    ptx::finish_copies();
    ptx::sync_block();
  }

  // `meanwhile` runs while the first plane is on its way.
  template <class Meanwhile>
  HW_INLINE void convolve_sequence(int tile, Meanwhile meanwhile) {
    Sequence<S> planes(arguments_, first_channel_, channel(), tile);
    ChannelsLastTraffic<S, 1> ends(warp_group_, arguments_.channels - first_channel_);
    if constexpr (kChannelsLast) {
      ends.fetch(planes, planes.place);
    } else {
      fetch(planes, 0);
      HW_UNROLL
      for (int ahead = 1; ahead <= kPlanesAhead; ++ahead) prefetch(planes, ahead);
    }
    meanwhile();
    if constexpr (kChannelsLast) {
      ends.deposit();
      traffic_.fetch(planes, planes.ahead(1));
      collect();
    }
    if constexpr (!kAlone) measure();
    kChannelsLast ? warp_group_.sync_worker() : warp_group_.sync();

    for (unsent_ = planes.end; planes.place < planes.end; planes.place += planes.stride) {
      convolve_plane(planes);
      unsent_ = planes.place;
    }
    if constexpr (kChannelsLast) ends.send(planes, unsent_);
  }

  HW_INLINE void convolve_plane(const Sequence<S>& planes) {
    if constexpr (S.pass.grad_bias) {
      if (planes.source.at(planes.place).owned) bias_ += source_.sum();
    }
    // A warp group has measured already, so that its peak could ride on the last barrier.
    if constexpr (kAlone) measure();
    publish_source();
    float share = 0;
    if constexpr (S.pass.grad_taps) share = taps_gradient_.admit(exponent_ + input_.publish());
    if constexpr (!kFetchesLate) fetch(planes, 1);
    warp_group_.sync();

    Inverse inverse;
    multiply_spectra(planes, share, inverse);
    if constexpr (kFetchesLate && !kAlone && !kChannelsLast) fetch(planes, 1);
    const PlaneView<S.result> result = planes.result.at(planes.place);
    const bool due = !S.is_volume() || result.exists;
    if constexpr (S.pass.result) {
      if (due) inverse.start(tables_.up, warp_group_.first_warp_tile(), half_);
    }
    if constexpr (kChannelsLast) {
      collect();
    } else {
      if constexpr (kFetchesLate && kAlone && !kFetchesLast) fetch(planes, 1);
      prefetch(planes, kPlanesAhead + 1);
    }
    if constexpr (!kAlone) measure();
    warp_group_.sync();

    if constexpr (S.pass.result) {
      if (due && (!kChannelsLast || channel() < arguments_.channels)) write_result(planes, result);
    }
    if constexpr (kChannelsLast) warp_group_.sync_worker();
  }

  // Moves the pixels that are due at a quarter of the way through `multiply_spectra`.
  HW_INLINE void move_chunk(const Sequence<S>& planes, int quarter) {
    if (!kChannelsLast || quarter * kChunks % 4 != 0) return;
    const int chunk = quarter * kChunks / 4;
    traffic_.send(planes, unsent_, chunk);
    traffic_.deposit(chunk);
    traffic_.fetch(planes, planes.ahead(chunk + 1 < kChunks ? 1 : 2), (chunk + 1) % kChunks);
  }

  HW_INLINE void collect() {
    warp_group_.sync_worker();
    source_.template collect<S.source_grid()>(own_memory() + kMemory.staged_source);
    if constexpr (S.pass.grad_taps) {
      input_.template collect<S.input_grid()>(own_memory() + kMemory.staged_input);
    }
  }

  // The planes of a volume's tile are summed, so they share a scale, which grows with their peak.
  HW_INLINE void publish_source() {
    const int before = S.is_volume() ? exponent_ : kLeastExponent;
    exponent_ = source_.publish(before);
    if (S.depth_taps > 1 && exponent_ > before) {
      for_each_kept([&](Accumulator& z) { z = times(z, power_of_two(before - exponent_)); });
    }
  }

  // Visits each number that is kept from the earlier planes of a volume.
  template <class Visit>
  HW_INLINE void for_each_kept(Visit visit) {
    if constexpr (S.pass.result) filter_.for_each_pending(visit);
    if constexpr (S.pass.grad_taps) taps_gradient_.for_each_earlier(visit);
  }

  // Transforms this warp's warp tiles, and uses each number of the spectrum as soon as it is there.
  HW_INLINE void multiply_spectra(const Sequence<S>& planes, float share, Inverse& inverse) {
    move_chunk(planes, 0);
    const Half<S.source> source(tables_.source.across, source_);
    const auto input = fft_input();
    move_chunk(planes, 1);
    constexpr int kCount = SpectrumOf<S>::kCount;
    constexpr int kEach = S.pass.grad_taps ? divide_up(kGroup, 2) : kGroup;
    HW_UNROLL
    for (int first = 0; first < kCount; first += kEach) {
      if (first == kCount / 2 / kEach * kEach) move_chunk(planes, 2);
      auto spectrum = source.template finish<kEach, kCount>(tables_.source.down, first);
      HW_UNROLL
      for (Accumulator& z : spectrum.at) z = separate(z);
      if constexpr (S.pass.grad_taps) {
        const auto other = input.template finish<kEach, kCount>(tables_.input().down, first);
        HW_UNROLL
        for (int i = 0; i < kEach; ++i) {
          if (first + i >= kCount) continue;
          taps_gradient_.add(first + i, separate(other.at[i]), spectrum.at[i], share);
        }
      }
      HW_UNROLL
      for (int i = 0; i < kEach; ++i) {
        if (!S.pass.result || first + i >= kCount) continue;
        inverse.set(first + i, filter_.apply(first + i, spectrum.at[i]));
      }
    }
    move_chunk(planes, 3);
  }

  HW_INLINE auto fft_input() const {
    if constexpr (S.pass.grad_taps) {
      return Half<S.input>(tables_.input().across, input_);
    } else {
      return nullptr;
    }
  }

  HW_INLINE void write_result(const Sequence<S>& planes, const PlaneView<S.result>& result) {
    const auto write = [&](auto convert) {
      Inverse::template finish<Samples<S.result>>(
          half_, tables_.back, warp_group_.member(), convert, [&](int row_block, auto& samples) {
            if constexpr (S.result.channels_last) {
              samples.store(staged_row_block<S.result, S.source_grid()>(
                  own_memory() + kMemory.staged_source, row_block));
            } else {
              samples.store(result, row_block);
              if (kFetchesLast && row_block == 2 * Inverse::kRowTiles - 3) fetch(planes, 1);
            }
          });
    };
    const int exponent = exponent_ + filter_.exponent();
    const float addend = S.pass.backward ? -0.F : bias_;
    if (is_in_range(exponent)) {
      write([&, scale = power_of_two(exponent)](float value) { return value * scale + addend; });
    } else {
      write([&, rescale = Rescale(exponent)](float value) { return rescale(value, addend); });
    }
  }

  HW_INLINE void fetch(const Sequence<S>& planes, int ahead) {
    source_.fetch(planes.source.at(planes.ahead(ahead)));
    if constexpr (S.pass.grad_taps) input_.fetch(planes.input.at(planes.ahead(ahead)));
  }

  HW_INLINE void prefetch(const Sequence<S>& planes, int ahead) const {
    source_.prefetch(planes.source.at(planes.ahead(ahead)));
    if constexpr (S.pass.grad_taps) input_.prefetch(planes.input.at(planes.ahead(ahead)));
  }

  HW_INLINE void measure() {
    source_.measure();
    if constexpr (S.pass.grad_taps) input_.measure();
  }

  const PlaneArguments& arguments_;
  const PlaneTables& all_tables_;
  const PlaneWarpGroup<S> warp_group_;
  int slice_ = ptx::block_index();
  const int first_channel_ = arguments_.channel_groups.split(slice_) * S.block.channels;
  int unsent_ = 0;  // The place of the channels-last result that waits in shared memory.

  PlaneReader<S, S.source, kSourceSlot> source_{warp_group_, own_memory()};
  PlaneReader<S, S.input, kInputSlot> input_{warp_group_, own_memory() + kMemory.warp_group_input};
  ChannelsLastTraffic<S, kChunks> traffic_{warp_group_, arguments_.channels - first_channel_};
  typename Inverse::Half half_{own_memory() + kMemory.warp_group_half};
  LoopTables<S> tables_;
  Filter<S> filter_;
  TapsGradient<S> taps_gradient_;
  int exponent_ = 0;  // Of the source's scale.
  float bias_ = 0;    // In the backward pass, this lane's part of its gradient.
};

}  // namespace halfwave
