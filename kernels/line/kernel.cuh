// Depthwise convolution of lines, or of the rows of longer lines, that fit on the chip, forward and
// backward: load, scale, transform, product, inverse and store.
//
// Blocks stay for the whole launch, so their tables are made once. A warp group takes one slice of
// one channel's items at a time. It transforms the taps as it does any item, and keeps the sum for
// their gradient in registers. While one line is transformed, the next is on its way into
// registers.
#pragma once

#include "kernels/device/levels.cuh"
#include "kernels/line/spectrum.cuh"

namespace halfwave {

template <LineShape S>
class LineConvolution {
 public:
  HW_INLINE explicit LineConvolution(const LineArguments& arguments) : arguments_(arguments) {}

  HW_INLINE void run() {
    ptx::sync_block();  // Every warp has its tables in registers, so their memory is free.
    if constexpr (kMeasuresEarly) {
      measure_item();
      warp_group_.sync();
    }
    while (has_next_slice()) convolve_slice();
  }

 private:
  using WarpGroup = LineWarpGroup<S>;
  using Transform = RowTransform<S>;
  using Spectrum = RowSpectrum<S>;
  static constexpr int kWarpTiles = Transform::kWarpTiles;
  static constexpr int kRowBlocks = Transform::kRowBlocks;
  static constexpr int kPairs = Transform::kPairs;
  static constexpr int kSourceWords = WarpGroup::template kFetched<S.source>;
  static constexpr int kInputWords = S.makes_grad_taps ? WarpGroup::template kFetched<S.input> : 0;
  // A warp group's peaks can share the sync that ends the item before.
  static constexpr bool kMeasuresEarly = !WarpGroup::kAlone && !S.fetches_late;
  // Once the last warp tile is transformed, the rows' registers can take the next item, if it is
  // small.
  static constexpr bool kFetchesMidway = S.fetches_late && WarpGroup::kAlone && kWarpTiles > 1 &&
                                         kSourceWords + kInputWords <= S.row_points() / 16;
  static constexpr bool kGrouped = S.group_channels() > 1;
  static constexpr int kBelowAll = -1000;

  // The first lines are on their way while the block makes its tables.
  HW_INLINE Transform start() {
    if constexpr (S.makes_result) warp_group_.template prefetch<S.taps>(next_taps());
    fetch_item(next_slice_ * arguments_.slice_items, next_channel_, has_next_slice());
    const auto phase = phase_of_row<S.operand>(arguments_, row_);
    Transform::write_tables(phase);
    WarpGroup::write_tables(phase);
    ptx::sync_block();
    warp_group_.load_tables();
    return Transform(warp_group_.member());
  }

  template <LineFormat F>
  HW_INLINE LineView<F> view(const Lines& lines, int item, int channel, bool exists = true) const {
    channel = WarpGroup::Transpose::template moved_channel<F>(channel);
    if constexpr (kGrouped) exists &= channel < arguments_.channels;
    return {arguments_, lines, {item, channel, F.spectra ? row_ : 0}, 2 * S.points(), exists};
  }

  HW_INLINE void convolve_slice() {
    Word taps[WarpGroup::template kFetched<S.taps>] = {};
    if constexpr (S.makes_result) warp_group_.template fetch<S.taps>(taps, next_taps());
    const int slice = next_slice_;
    channel_ = next_channel_;
    const int unit = channel_ + arguments_.blocks_per_row * S.warp_groups;
    next_slice_ += unit / channels_;
    next_channel_ = unit % channels_;

    int item = slice * arguments_.slice_items;
    const int end = lesser(item + arguments_.slice_items, arguments_.items);
    if constexpr (S.makes_result) make_filter(taps);
    const float bias = S.backward ? kNoBias : bias_of<S.result>(arguments_, channel_);
    Spectrum gradient;
    gradient.exponent = kBelowAll;
    HW_ROLLED
    for (; item < end; ++item) convolve_item(item, end, bias, gradient);
    if constexpr (S.makes_grad_taps) store_gradient(slice, gradient);
  }

  static HW_INLINE Word* totals() { return ptx::shared_memory() + S.kTotalsStart; }

  HW_INLINE bool has_next_slice() const { return next_slice_ < arguments_.slices; }

  HW_INLINE LineView<S.taps> next_taps() const {
    return view<S.taps>(arguments_.taps, 0, next_channel_, has_next_slice());
  }

  HW_INLINE void fetch_item(int item, int channel, bool exists) {
    // Only tiles differ in which words are loaded. A late fetch must not keep zeros in registers.
    if constexpr (S.source.tiled || S.fetches_late) {
      HW_UNROLL
      for (Word& word : fetched_) word = 0;
    }
    warp_group_.template fetch<S.source>(fetched_,
                                         view<S.source>(arguments_.source, item, channel, exists));
    if constexpr (S.makes_grad_taps)
      warp_group_.template fetch<S.input>(fetched_ + kSourceWords,
                                          view<S.input>(arguments_.input, item, channel, exists));
  }

  HW_INLINE void prefetch_item(int item, int channel, bool exists) const {
    warp_group_.template prefetch<S.source>(
        view<S.source>(arguments_.source, item, channel, exists));
    if constexpr (S.makes_grad_taps)
      warp_group_.template prefetch<S.input>(
          view<S.input>(arguments_.input, item, channel, exists));
  }

  HW_INLINE void measure_item() {
    peaks_[0] = warp_group_.template measure<S.source>(fetched_, 0);
    if constexpr (S.makes_grad_taps)
      peaks_[1] = warp_group_.template measure<S.input>(fetched_ + kSourceWords, 1);
  }

  // Scaled so that multiplying by it raises no norm.
  HW_INLINE void make_filter(Word* taps) {
    warp_group_.template prefetch<S.taps>(next_taps());
    const Word measured = warp_group_.template measure<S.taps>(taps, Spectrum::kSlot);
    warp_group_.sync();
    Spectrum spectrum;
    spectrum.exponent = warp_group_.template exponent<S.taps>(taps, measured, Spectrum::kSlot,
                                                              arguments_.peak_exponent);
    typename WarpGroup::template Row<S.taps> row;
    warp_group_.template send<S.taps>(taps, spectrum.exponent, 0, row);
    warp_group_.sync();
    warp_group_.template receive<S.taps>(0, row);
    HW_UNROLL
    for (int warp_tile = 0; warp_tile < kWarpTiles; ++warp_tile) {
      const auto half = transform_.fft_down(row, warp_tile);
      HW_UNROLL
      for (int j = 0; j < kPairs; ++j) {
        const auto z = transform_.fft_across(half, j);
        spectrum.at[warp_tile * kRowBlocks + 2 * j] = z.at[0];
        spectrum.at[warp_tile * kRowBlocks + 2 * j + 1] = z.at[1];
      }
    }
    if constexpr (S.swapped) {
      gradient_energy_ = spectrum.energy();
      gradient_exponent_ = spectrum.exponent;
    }
    spectrum.normalise(warp_group_, arguments_.gain, -1);
    HW_UNROLL
    for (int i = 0; i < Spectrum::kCount; ++i) filter_.put(i, spectrum.at[i]);
    filter_exponent_ = spectrum.exponent;
  }

  HW_INLINE void convolve_item(int item, int end, float bias, Spectrum& gradient) {
    const int top = arguments_.peak_exponent;
    const Word* const input_words = fetched_ + kSourceWords;
    if constexpr (S.rereads_tables && WarpGroup::kAlone) ptx::forget_memory();
    if constexpr (!kMeasuresEarly) {
      measure_item();
      warp_group_.sync();
    }
    typename WarpGroup::template Row<S.source> source;
    typename WarpGroup::template Row<S.input> input;
    const int exponent = warp_group_.template exponent<S.source>(fetched_, peaks_[0], 0, top);
    warp_group_.template send<S.source>(fetched_, exponent, 0, source);
    float share = 0;
    int input_exponent = 0;
    if constexpr (S.makes_grad_taps) {
      input_exponent = warp_group_.template exponent<S.input>(input_words, peaks_[1], 1, top);
      warp_group_.template send<S.input>(input_words, input_exponent, 1, input);
      share = gradient.admit(exponent + input_exponent);
    }
    // With a branch here, the compiler would wait for the loads where its two sides meet.
    const bool last = item + 1 == end;
    const int next_item = last ? next_slice_ * arguments_.slice_items : item + 1;
    const int next_channel = last ? next_channel_ : channel_;
    const bool exists = !last || has_next_slice();
    S.fetches_late ? prefetch_item(next_item, next_channel, exists)
                   : fetch_item(next_item, next_channel, exists);
    if constexpr (S.prefetches) {
      const int beyond = item + 2 - end;
      const int ahead = beyond < 0 ? item + 2 : next_slice_ * arguments_.slice_items + beyond;
      prefetch_item(ahead, beyond < 0 ? channel_ : next_channel_, ahead < arguments_.items);
    }
    const LineView<S.result> line = view<S.result>(arguments_.result, item, channel_);
    if constexpr (S.result.gates > 0)
      warp_group_.template prefetch<S.result>(line, arguments_.result.gate);
    warp_group_.sync();
    warp_group_.template receive<S.source>(0, source);
    if constexpr (S.makes_grad_taps) warp_group_.template receive<S.input>(1, input);

    typename Transform::Half result;
    StepPowers<S.makes_grad_taps> powers;
    HW_UNROLL
    for (int warp_tile = 0; warp_tile < kWarpTiles; ++warp_tile) {
      const auto half = transform_.fft_down(source, warp_tile);
      typename Transform::RoundedTile input_half, product;
      if constexpr (S.makes_grad_taps) input_half = transform_.fft_down(input, warp_tile);
      HW_UNROLL
      for (int j = 0; j < kPairs; ++j) {
        const int i = warp_tile * kRowBlocks + 2 * j;
        const auto z = transform_.fft_across(half, j);
        powers.source.add(z.at[0]);
        powers.source.add(z.at[1]);
        if constexpr (S.makes_grad_taps) {
          const auto other = transform_.fft_across(input_half, j);
          HW_UNROLL
          for (int k = 0; k < 2; ++k) {
            powers.input.add(other.at[k]);
            gradient.at[i + k] =
                multiply_each<true>(z.at[k], scale_each(other.at[k], share), gradient.at[i + k]);
          }
        }
        if constexpr (S.makes_result) {
          const Numbers first = filtered(z.at[0], i);
          const Numbers sum = filtered(z.at[1], i + 1, first);
          powers.product.add(sum);
          powers.product.add(difference_each(first, sum));
          Transform::set_spectrum(product, j, first, sum);
        }
      }
      if (kFetchesMidway && warp_tile == kWarpTiles - 1)
        fetch_item(next_item, next_channel, exists);
      if constexpr (S.rereads_tables) ptx::forget_memory();
      if constexpr (S.makes_result) transform_.ifft_across(product, warp_tile, result);
      if constexpr (S.rereads_tables && kWarpTiles > 1) ptx::forget_memory();
    }
    const float total = S.levels ? start_levels(powers) : 0;
    if constexpr (kMeasuresEarly) measure_item();
    if constexpr ((kMeasuresEarly || S.levels) && !S.makes_result) warp_group_.sync();
    if constexpr (S.makes_result)
      warp_group_.template store<S.result>(transform_, result, line, exponent + filter_exponent_,
                                           bias);
    if constexpr (S.fetches_late && !kFetchesMidway) fetch_item(next_item, next_channel, exists);
    if constexpr (S.levels) report_levels(item, total, exponent, input_exponent);
  }

  // The warp group must sync between this and `report_levels`.
  HW_INLINE float start_levels(const StepPowers<S.makes_grad_taps>& powers) const {
    const auto& [halves, source, input] = powers;
    const float product = halves.squares / 2;  // Those are of the halves' sum and difference.
    const float coherent = arguments_.gain * arguments_.gain * source.coherent() * input.coherent();
    const Energies energies = S.swapped
                                  ? Energies{product, gradient_energy_, source.squares, product}
                                  : Energies{product, source.squares, input.squares, coherent};
    const float total = warp_totals<(S.makes_grad_taps || S.swapped)>(energies);
    start_totals(warp_group_, totals(), total);
    return total;
  }

  HW_INLINE void report_levels(int item, float own, int exponent, int input_exponent) const {
    if (warp_group_.member() > 0 || channel_ >= arguments_.channels) return;
    const int product = exponent + filter_exponent_;
    const auto exponents =
        S.swapped ? PerSpectrum<int>{product, gradient_exponent_, exponent, product}
                  : PerSpectrum<int>{product, exponent, input_exponent, exponent + input_exponent};
    const float norm = norm_of(finish_totals(warp_group_, totals(), own), exponents.own());
    // The first of two swapped items makes the input's gradient, and the second the taps'.
    if (S.swapped ? item == 0 : S.makes_result) {
      store_levels(arguments_.levels.of_row(channel_, item, row_), norm,
                   Rescale(exponents.source + arguments_.peak_exponent)(2, -0.F));
    }
    if (S.swapped ? item == 1 : S.makes_grad_taps)
      store_levels(arguments_.taps_levels.of_row(channel_, S.swapped ? 0 : item, row_), norm);
  }

  // The sum is rounded again on its way back, and lines that are alike have like errors.
  HW_INLINE void report_sum(int slice, float own, int exponent) const {
    if (warp_group_.member() > 0 || channel_ >= arguments_.channels) return;
    store_levels(arguments_.taps_levels.of_row(channel_, arguments_.items + slice, row_),
                 norm_of(finish_totals(warp_group_, totals(), own), exponent));
  }

  // The product with the filter's i-th row block, plus a sum if one is given.
  template <class... Sum>
  HW_INLINE Numbers filtered(const Numbers& z, int i, const Sum&... sum) const {
    if constexpr (S.swapped) return multiply_each<true>(filter_.get(i), z, sum...);
    return multiply_each<S.backward>(z, filter_.get(i), sum...);
  }

  HW_INLINE void store_gradient(int slice, Spectrum& gradient) {
    gradient.normalise(warp_group_, arguments_.gain, arguments_.peak_exponent);
    const float total = S.levels ? warp_totals<true>({.coherent = gradient.energy()}) : 0;
    if constexpr (S.levels) start_totals(warp_group_, totals(), total);
    typename Transform::Half half;
    HW_UNROLL
    for (int warp_tile = 0; warp_tile < kWarpTiles; ++warp_tile) {
      typename Transform::RoundedTile rounded;
      HW_UNROLL
      for (int j = 0; j < kPairs; ++j) {
        const Numbers* const pair = gradient.at + warp_tile * kRowBlocks + 2 * j;
        Transform::set_spectrum(rounded, j, pair[0], add_each(pair[0], pair[1], 1));
      }
      transform_.ifft_across(rounded, warp_tile, half);
    }
    warp_group_.template store<S.grad_taps>(
        transform_, half, view<S.grad_taps>(arguments_.grad_taps, slice, channel_),
        gradient.exponent, kNoBias);
    if constexpr (S.levels) report_sum(slice, total, gradient.exponent);
  }

  const LineArguments& arguments_;
  WarpGroup warp_group_;
  const int row_ = ptx::block_index() % arguments_.rows;
  // A channel transpose's group works in step, so warp groups beyond the last channel go through
  // the motions.
  const int channels_ = round_up(arguments_.channels, S.group_channels());
  // Without one, blocks come first, so that a few slices spread over many multiprocessors.
  const int first_unit_ = kGrouped ? ptx::block_index() * S.warp_groups + warp_group_.index()
                                   : ptx::block_index() / arguments_.rows +
                                         warp_group_.index() * arguments_.blocks_per_row;
  int next_slice_ = first_unit_ / channels_;
  int next_channel_ = first_unit_ % channels_;
  int channel_ = 0;

  Word fetched_[kSourceWords + kInputWords] = {};
  FragmentArray<Numbers, Spectrum::kCount, S.in_registers.filter> filter_{
      warp_group_.memory() + warp_group_.member() * Spectrum::kCount * Numbers::kWords};
  Word peaks_[2] = {};
  int filter_exponent_ = 0;
  float gradient_energy_ = 0;  // Where that is the filter.
  int gradient_exponent_ = 0;
  const Transform transform_ = start();
};

}  // namespace halfwave
