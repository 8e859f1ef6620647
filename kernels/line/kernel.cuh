// Depthwise convolution of lines, or of the rows of longer lines, that fit on the chip, forward and
// backward: load, scale, transform, product, inverse and store.
//
// Blocks stay for the whole launch, so their tables are made once. A team takes one slice of one
// channel's items at a time. It transforms the taps as it does any item, and keeps the sum for
// their gradient in registers. While one line is transformed, the next is on its way into
// registers.
#pragma once

#include "kernels/line/spectrum.cuh"

namespace halfwave {

template <LineShape S>
class LineConvolution {
 public:
  HW_INLINE explicit LineConvolution(const LineArguments& arguments) : arguments_(arguments) {}

  HW_INLINE void run() {
    ptx::sync_block();  // Every warp has its held tables, so their memory is free.
    if constexpr (kMeasuresEarly) {
      measure_item();
      team_.sync();
    }
    while (has_next_slice()) convolve_slice();
  }

 private:
  using Crew = LineTeam<S>;
  using Transform = RowTransform<S>;
  using Spectrum = RowSpectrum<S>;
  static constexpr int kStrips = Transform::kStrips;
  static constexpr int kBands = Transform::kBands;
  static constexpr int kPairs = Transform::kPairs;
  static constexpr int kSourceWords = Crew::template kFetched<S.source>;
  static constexpr int kInputWords = S.makes_grad_taps ? Crew::template kFetched<S.input> : 0;
  // A team's peaks can share the sync that ends the item before.
  static constexpr bool kMeasuresEarly = !Crew::kAlone && !S.fetches_late;
  // Once the last strip is analysed, the rows' registers can take the next item, if it is small.
  static constexpr bool kFetchesMidway = S.fetches_late && Crew::kAlone && kStrips > 1 &&
                                         kSourceWords + kInputWords <= S.row_points() / 16;
  static constexpr bool kGrouped = S.group_channels() > 1;
  static constexpr int kBelowAll = -1000;

  // The first lines are on their way while the block makes its tables.
  HW_INLINE Transform start() {
    if constexpr (S.makes_result) team_.template prefetch<S.taps>(next_taps());
    fetch_item(next_slice_ * arguments_.slice_items, next_channel_, has_next_slice());
    const auto phase = phase_of_row<S.operand>(arguments_, row_);
    Transform::write_tables(phase);
    Crew::write_tables(phase);
    ptx::sync_block();
    team_.load_tables();
    return Transform(team_.member());
  }

  template <LineFormat F>
  HW_INLINE LineView<F> view(const Lines& lines, int item, int channel, bool exists = true) const {
    channel = Crew::Dock::template moved_channel<F>(channel);
    if constexpr (kGrouped) exists &= channel < arguments_.channels;
    return {arguments_, lines, {item, channel, F.spectra ? row_ : 0}, 2 * S.points(), exists};
  }

  HW_INLINE void convolve_slice() {
    Word taps[Crew::template kFetched<S.taps>] = {};
    if constexpr (S.makes_result) team_.template fetch<S.taps>(taps, next_taps());
    const int slice = next_slice_;
    channel_ = next_channel_;
    const int unit = channel_ + arguments_.row_blocks * S.teams;
    next_slice_ += unit / channels_;
    next_channel_ = unit % channels_;

    int item = slice * arguments_.slice_items;
    const int end = lesser(item + arguments_.slice_items, arguments_.items);
    if constexpr (S.makes_result) make_filter(taps);
    const float bias = S.backward ? -0.F : bias_of<S.result>(arguments_, channel_);
    Spectrum gradient;
    gradient.exponent = kBelowAll;
    HW_ROLLED
    for (; item < end; ++item) convolve_item(item, end, bias, gradient);
    if constexpr (S.makes_grad_taps) store_gradient(slice, gradient);
  }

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
    team_.template fetch<S.source>(fetched_,
                                   view<S.source>(arguments_.source, item, channel, exists));
    if constexpr (S.makes_grad_taps)
      team_.template fetch<S.input>(fetched_ + kSourceWords,
                                    view<S.input>(arguments_.input, item, channel, exists));
  }

  HW_INLINE void prefetch_item(int item, int channel, bool exists) const {
    team_.template prefetch<S.source>(view<S.source>(arguments_.source, item, channel, exists));
    if constexpr (S.makes_grad_taps)
      team_.template prefetch<S.input>(view<S.input>(arguments_.input, item, channel, exists));
  }

  HW_INLINE void measure_item() {
    peaks_[0] = team_.template measure<S.source>(fetched_, 0);
    if constexpr (S.makes_grad_taps)
      peaks_[1] = team_.template measure<S.input>(fetched_ + kSourceWords, 1);
  }

  // Scaled so that multiplying by it raises no norm.
  HW_INLINE void make_filter(Word* taps) {
    team_.template prefetch<S.taps>(next_taps());
    const Word measured = team_.template measure<S.taps>(taps, Spectrum::kSlot);
    team_.sync();
    Spectrum spectrum;
    spectrum.exponent =
        team_.template exponent<S.taps>(taps, measured, Spectrum::kSlot, arguments_.peak_exponent);
    typename Crew::template Row<S.taps> row;
    team_.template send<S.taps>(taps, spectrum.exponent, 0, row);
    team_.sync();
    team_.template receive<S.taps>(0, row);
    HW_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      const auto half = transform_.analyse_down(row, strip);
      HW_UNROLL
      for (int j = 0; j < kPairs; ++j) {
        const auto z = transform_.analyse_across(half, j);
        spectrum.at[strip * kBands + 2 * j] = z.at[0];
        spectrum.at[strip * kBands + 2 * j + 1] = z.at[1];
      }
    }
    spectrum.normalise(team_, arguments_.gain, -1);
    HW_UNROLL
    for (int i = 0; i < Spectrum::kCount; ++i) filter_.put(i, spectrum.at[i]);
    filter_exponent_ = spectrum.exponent;
  }

  HW_INLINE void convolve_item(int item, int end, float bias, Spectrum& gradient) {
    const int top = arguments_.peak_exponent;
    const Word* const input_words = fetched_ + kSourceWords;
    if constexpr (S.rereads_tables && Crew::kAlone) ptx::forget_memory();
    if constexpr (!kMeasuresEarly) {
      measure_item();
      team_.sync();
    }
    typename Crew::template Row<S.source> source;
    typename Crew::template Row<S.input> input;
    const int exponent = team_.template exponent<S.source>(fetched_, peaks_[0], 0, top);
    team_.template send<S.source>(fetched_, exponent, 0, source);
    float share = 0;
    if constexpr (S.makes_grad_taps) {
      const int input_exponent = team_.template exponent<S.input>(input_words, peaks_[1], 1, top);
      team_.template send<S.input>(input_words, input_exponent, 1, input);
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
      team_.template prefetch<S.result>(line, arguments_.result.gate);
    team_.sync();
    team_.template receive<S.source>(0, source);
    if constexpr (S.makes_grad_taps) team_.template receive<S.input>(1, input);

    typename Transform::Half result;
    HW_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      const auto half = transform_.analyse_down(source, strip);
      typename Transform::HalfStrip input_half, product;
      if constexpr (S.makes_grad_taps) input_half = transform_.analyse_down(input, strip);
      HW_UNROLL
      for (int j = 0; j < kPairs; ++j) {
        const int i = strip * kBands + 2 * j;
        const auto z = transform_.analyse_across(half, j);
        if constexpr (S.makes_grad_taps) {
          const auto other = transform_.analyse_across(input_half, j);
          HW_UNROLL
          for (int k = 0; k < 2; ++k) {
            gradient.at[i + k] =
                multiply_each<true>(z.at[k], scale_each(other.at[k], share), gradient.at[i + k]);
          }
        }
        if constexpr (S.makes_result) {
          const Numbers first = filtered(z.at[0], i);
          Transform::set_spectrum(product, j, first, filtered(z.at[1], i + 1, first));
        }
      }
      if (kFetchesMidway && strip == kStrips - 1) fetch_item(next_item, next_channel, exists);
      if constexpr (S.rereads_tables) ptx::forget_memory();
      if constexpr (S.makes_result) transform_.synthesise_across(product, strip, result);
      if constexpr (S.rereads_tables && kStrips > 1) ptx::forget_memory();
    }
    if constexpr (kMeasuresEarly) measure_item();
    if constexpr (kMeasuresEarly && !S.makes_result) team_.sync();
    if constexpr (S.makes_result)
      team_.template store<S.result>(transform_, result, line, exponent + filter_exponent_, bias);
    if constexpr (S.fetches_late && !kFetchesMidway) fetch_item(next_item, next_channel, exists);
  }

  // The product with the filter's i-th band, plus a sum if one is given.
  template <class... Sum>
  HW_INLINE Numbers filtered(const Numbers& z, int i, const Sum&... sum) const {
    if constexpr (S.swapped) return multiply_each<true>(filter_.get(i), z, sum...);
    return multiply_each<S.backward>(z, filter_.get(i), sum...);
  }

  HW_INLINE void store_gradient(int slice, Spectrum& gradient) {
    gradient.normalise(team_, arguments_.gain, arguments_.peak_exponent);
    typename Transform::Half half;
    HW_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      typename Transform::HalfStrip rounded;
      HW_UNROLL
      for (int j = 0; j < kPairs; ++j) {
        const Numbers* const pair = gradient.at + strip * kBands + 2 * j;
        Transform::set_spectrum(rounded, j, pair[0], add_each(pair[0], pair[1], 1));
      }
      transform_.synthesise_across(rounded, strip, half);
    }
    team_.template store<S.grad_taps>(transform_, half,
                                      view<S.grad_taps>(arguments_.grad_taps, slice, channel_),
                                      gradient.exponent, -0.F);
  }

  const LineArguments& arguments_;
  Crew team_;
  const int row_ = ptx::block_index() % arguments_.rows;
  // A dock's group works in step, so teams beyond the last channel go through the motions.
  const int channels_ = round_up(arguments_.channels, S.group_channels());
  // Without one, blocks come first, so that a few slices spread over many multiprocessors.
  const int first_unit_ =
      kGrouped ? ptx::block_index() * S.teams + team_.index()
               : ptx::block_index() / arguments_.rows + team_.index() * arguments_.row_blocks;
  int next_slice_ = first_unit_ / channels_;
  int next_channel_ = first_unit_ % channels_;
  int channel_ = 0;

  Word fetched_[kSourceWords + kInputWords] = {};
  Shelf<Numbers, Spectrum::kCount, S.held.filter> filter_{
      team_.memory() + team_.member() * Spectrum::kCount * Numbers::kWords};
  Word peaks_[2] = {};
  int filter_exponent_ = 0;
  const Transform transform_ = start();
};

}  // namespace halfwave
