// Depthwise convolution of images and volumes, forward and backward, with no spectrum ever in main
// memory. `convolve_plane` is the main loop's body:
//
//   forward    y  = ifft(fft(x) conj(W)) + bias
//   backward   dx = ifft(fft(dy) W)            dW += fft(x) conj(fft(dy))
//
// The two are one computation, which filters a source into a result. A block serves a few channels,
// and each of its workers takes every so-many-th tile of them. W is made before the loop, and dW
// stays in registers until after it.
#pragma once

#include "kernels/plane/gradients.cuh"
#include "kernels/plane/loader.cuh"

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
        levels_.start_volume();
        convolve_sequence(tile, [] {});
      }
    } else {
      convolve_sequence(tile, [&] { prepare_channel(); });
    }

    if constexpr (S.pass.grad_taps || S.pass.grad_bias) ptx::sync_block();
    if constexpr (S.pass.grad_bias)
      write_bias_gradient(warp_group_, bias_, arguments_, slice_, channel());
    if constexpr (S.pass.grad_taps)
      taps_gradient_.finish(warp_group_, all_tables_.taps, arguments_, slice_, channel());
  }

 private:
  static constexpr PlaneMemory kMemory{S};
  static constexpr bool kAlone = S.group_warps() == 1;
  // Products under way at once. More hide latency, where there are registers for them.
  static constexpr int kGroup = S.pass.grad_taps && !kAlone ? 2 : 4;

  template <PlaneSide Side>
  using FftAcross = HalfSpectrum<S.operand, S.block.warp_tiles, Side.extent.rows, kGroup>;
  using Inverse =
      Ifft<S.operand, S.block.warp_tiles, S.fft_rows, S.fft_columns, S.result.extent.rows, kGroup>;

  template <class Meanwhile>
  HW_INLINE void convolve_sequence(int tile, Meanwhile meanwhile) {
    Sequence<S> planes(arguments_, first_channel_, channel(), tile);
    SequenceEnds<S> ends(warp_group_, arguments_.channels - first_channel_);
    loader_.start(planes, ends);
    meanwhile();
    loader_.await(planes, ends);
    for (; planes.place < planes.end; planes.place += planes.stride)
      convolve_plane(planes, S.is_volume() ? tile : planes.place);
    loader_.finish(planes, ends);
  }

  HW_INLINE void convolve_plane(const Sequence<S>& planes, int tile) {
    const float share = scale_operands(planes);
    loader_.template reach<kScaled>(planes);
    warp_group_.sync();

    Inverse product;
    const auto powers = multiply_spectra(planes, share, product);
    if constexpr (S.pass.levels) levels_.measure(warp_group_, powers);
    const PlaneView<S.result> result = planes.result.at(planes.place);
    const bool due = !S.is_volume() || result.exists;  // A volume's results lag its sources.
    if constexpr (S.pass.result) {
      if (due) product.start(tables_.up, warp_group_.first_warp_tile(), half_);
    }
    loader_.template reach<kIfftDownDone>(planes);
    if constexpr (!kAlone)
      loader_.readers.measure();  // The next plane's peak rides on this barrier.
    warp_group_.sync();

    if constexpr (S.pass.levels) {
      if (has_channel()) {
        levels_.report(warp_group_, arguments_, channel(), tile,
                       {exponent_ + filter_.exponent(), exponent_, input_exponent_,
                        exponent_ + input_exponent_});
      }
    }
    if constexpr (S.pass.result) {
      if (due && has_channel()) finish_result(planes, result);
    }
    loader_.template reach<kStored>(planes);
  }

  // Rounds each plane to operands, under a power of two. Returns their product's weight in dW.
  HW_INLINE float scale_operands(const Sequence<S>& planes) {
    if constexpr (S.pass.grad_bias) {
      if (planes.source.at(planes.place).owned) bias_ += loader_.readers.source.sum();
    }
    if constexpr (kAlone) loader_.readers.measure();
    // The planes of a volume's tile are summed, so they share a scale, which grows with their peak.
    const int before = S.is_volume() ? exponent_ : kLeastExponent;
    exponent_ = loader_.readers.source.publish(before);
    if (S.depth_taps > 1 && exponent_ > before)
      for_each_kept([&](Accumulator& z) { z = times(z, power_of_two(before - exponent_)); });
    if constexpr (S.pass.grad_taps) {
      input_exponent_ = loader_.readers.input.publish();
      return taps_gradient_.admit(exponent_ + input_exponent_);
    }
    return 0;
  }

  // Transforms across and then down, and multiplies each number as soon as it is there.
  HW_INLINE StepPowers<S.pass.grad_taps> multiply_spectra(const Sequence<S>& planes, float share,
                                                          Inverse& product) {
    StepPowers<S.pass.grad_taps> powers;
    loader_.template reach<kFftBegun>(planes);
    const FftAcross<S.source> source(tables_.source.across, loader_.readers.source);
    const auto input = input_across();
    loader_.template reach<kFftAcrossDone>(planes);
    constexpr int kCount = SpectrumOf<S>::kCount;
    constexpr int kEach = S.pass.grad_taps ? divide_up(kGroup, 2) : kGroup;
    HW_UNROLL
    for (int first = 0; first < kCount; first += kEach) {
      if (first == kCount / 2 / kEach * kEach) loader_.template reach<kFftDownHalfDone>(planes);
      auto spectrum = source.template finish<kEach, kCount>(tables_.source.down, first);
      HW_UNROLL
      for (int i = 0; i < kEach; ++i) {
        spectrum.at[i] = separate(spectrum.at[i]);
        if (first + i < kCount) powers.source.add(spectrum.at[i]);
      }
      if constexpr (S.pass.grad_taps) {
        const auto other = input.template finish<kEach, kCount>(tables_.input().down, first);
        HW_UNROLL
        for (int i = 0; i < kEach; ++i) {
          if (first + i >= kCount) continue;
          const Accumulator z = separate(other.at[i]);
          powers.input.add(z);
          taps_gradient_.add(first + i, z, spectrum.at[i], share);
        }
      }
      HW_UNROLL
      for (int i = 0; i < kEach; ++i) {
        if (!S.pass.result || first + i >= kCount) continue;
        const Accumulator z = filter_.apply(first + i, spectrum.at[i]);
        powers.product.add(z);
        product.set(first + i, z);
      }
    }
    loader_.template reach<kFftDone>(planes);
    return powers;
  }

  HW_INLINE auto input_across() const {
    if constexpr (S.pass.grad_taps) {
      return FftAcross<S.input>(tables_.input().across, loader_.readers.input);
    } else {
      return nullptr;
    }
  }

  // The inverse FFT across, and the epilogue.
  HW_INLINE void finish_result(const Sequence<S>& planes, const PlaneView<S.result>& result) {
    const auto write = [&](auto epilogue) {
      Inverse::template finish<Samples<S.result>>(
          half_, tables_.back, warp_group_.member(), epilogue,
          [&](int row_block, auto& samples) { loader_.store(samples, row_block, result, planes); });
    };
    with_epilogue(exponent_ + filter_.exponent(), S.pass.backward ? kNoBias : bias_, write);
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

  // Visits each number that is kept from the earlier planes of a volume.
  template <class Visit>
  HW_INLINE void for_each_kept(Visit visit) {
    if constexpr (S.pass.result) filter_.for_each_pending(visit);
    if constexpr (S.pass.grad_taps) taps_gradient_.for_each_earlier(visit);
  }

  HW_INLINE int channel() const { return first_channel_ + warp_group_.channel(); }
  // Only with channels last do blocks have several, so that the last may have too many.
  HW_INLINE bool has_channel() const {
    return !S.source.channels_last || channel() < arguments_.channels;
  }

  const PlaneArguments& arguments_;
  const PlaneTables& all_tables_;
  const PlaneWarpGroup<S> warp_group_;
  int slice_ = ptx::block_index();
  const int first_channel_ = arguments_.channel_groups.split(slice_) * S.block.channels;

  // No member may refer to another: that would move them all from registers to local memory.
  Loader<S> loader_{warp_group_, arguments_.channels - first_channel_};
  typename Inverse::Half half_{own_memory(warp_group_) + kMemory.warp_group_half};
  LoopTables<S> tables_;
  Filter<S> filter_;
  TapsGradient<S> taps_gradient_;
  PlaneLevels<S> levels_;
  int exponent_ = 0;  // Of the source's scale.
  int input_exponent_ = 0;
  float bias_ = 0;  // In the backward pass, this lane's part of its gradient.
};

}  // namespace halfwave
