// Depthwise 2-D convolution of planes that fit on the chip, forward and backward: load, scale,
// transform, product, inverse and store, with no spectrum ever in main memory.
//
// A block serves one channel, and each of its teams takes every so-many-th item. A warp keeps its
// strips of the filter's spectrum, and of the sum for the filter's gradient, in registers for the
// whole loop. The next plane is always on its way into registers while this one is transformed.
#pragma once

#include "kernels/cuda/device/plane_taps.cuh"

namespace halfwave {

// Brings a team one plane after another, each scaled and rounded to operands.
template <PlaneShape S, PlaneExtent Extent, Slot ReductionSlot>
class PlaneReader {
 public:
  HW_INLINE PlaneReader(const TeamOf<S>& team, const PlaneView<S.data>& first, Word* memory)
      : team_(team), next_(first), bands_(memory) {}

  // Starts loading the next plane, and moves on by `items`.
  HW_INLINE void fetch(int items) {
    HW_UNROLL
    for (int i = 0; i < kOwn; ++i) fetched_[i].load(next_, own_band(i));
    next_.advance(items);
  }

  // Waits for that plane. The team must sync before `publish`, and again before `get`.
  HW_INLINE void measure() { peak_ = team_.offer(ReductionSlot, Raw::peak(fetched_)); }

  // Returns the exponent that undoes the scale.
  HW_INLINE int publish() {
    const int exponent = scale_exponent(team_.collect(ReductionSlot, peak_), S.peak_exponent);
    const float scale = power_of_two(-exponent);
    HW_UNROLL
    for (int i = 0; i < kOwn; ++i) {
      if (own_band(i) < kBands) bands_.put(own_band(i), fetched_[i].template scaled<S.operand>(scale));
    }
    return exponent;
  }

  HW_INLINE auto get(int band) const { return bands_.get(band); }

  // Of this lane's fetched samples.
  HW_INLINE float sum() const {
    float total = 0;
    HW_UNROLL
    for (int i = 0; i < kOwn; ++i) total += fetched_[i].sum();
    return total;
  }

 private:
  using Raw = Samples<S.data, Extent>;
  static constexpr int kWarps = S.team_warps();
  static constexpr int kBands = Extent.rows / 8;
  static constexpr int kOwn = divide_up(kBands, kWarps);

  // Counted from the last warp, which has the least to do at the plane's other end.
  HW_INLINE int own_band(int i) const { return i * kWarps + kWarps - 1 - team_.member(); }

  TeamOf<S> team_;
  PlaneView<S.data> next_;
  Raw fetched_[kOwn];
  Word peak_ = 0;
  Shelf<Band<S.operand, Extent.columns>, kBands, kWarps == 1> bands_;
};

// The two tables that analyse planes of one extent.
template <PlaneShape S, PlaneExtent Extent>
struct AnalysisTables {
  static constexpr int kAcrossWords = S.across_words(Extent);

  HW_INLINE explicit AnalysisTables(Word* memory) : across(memory), down(memory + kAcrossWords) {}

  HW_INLINE void fill(const SideTables& tables, int member) {
    across.template fill<S.threads(), S.period_across / 16>(tables.across, member * S.strips);
    down.template fill<S.threads()>(tables.down);
  }

  Shelf<Strip<S.operand, Extent.columns>, S.strips, S.held.across> across;
  Shelf<Band<S.operand, Extent.rows>, S.period_down / 8, S.held.down> down;
};

template <PlaneShape S>
class PlaneConvolution {
 public:
  HW_INLINE PlaneConvolution(const PlaneArguments& arguments, const PlaneTables& tables)
      : arguments_(arguments), tables_(tables) {}

  HW_INLINE void run() {
    if (item_ < arguments_.batch) fetch();
    load_tables();
    if constexpr (S.pass.result) {
      filter_.make(team_, {arguments_.taps, 0, channel_}, tables_.taps);
      if (!S.pass.backward && arguments_.bias) bias_ = load_scalar<S.data>(arguments_.bias, channel_);
    }
    if (item_ < arguments_.batch) measure();
    ptx::sync_block();
    if constexpr (S.pass.result) filter_.receive();

    while (item_ < arguments_.batch) convolve_item();

    if constexpr (S.pass.grad_taps || S.pass.grad_bias) ptx::sync_block();
    if constexpr (S.pass.grad_bias) finish_bias_gradient();
    if constexpr (S.pass.grad_taps) {
      taps_gradient_.finish(team_, shared(kFilter), tables_.taps, arguments_, slice_, channel_);
    }
  }

 private:
  using Inverse = Synthesis<S.operand, S.strips, S.period_down, S.period_across, S.result.rows>;

  // Where things lie in shared memory, in the order of PlaneShape::shared_bytes.
  static constexpr int kThreads = S.threads();
  static constexpr int kFilter = PlaneShape::reduction_words();
  static constexpr int kSourceTables = kFilter + S.filter_words();
  static constexpr int kInputTables = kSourceTables + S.analysis_words(S.source);
  static constexpr int kUp = kInputTables + S.input_analysis_words();
  static constexpr int kBack = kUp + S.up_words();
  static constexpr int kTeams = kBack + S.back_words();
  static constexpr int kTeamWords = S.team_words();
  static constexpr int kInput = S.exchange_words(S.source.rows, S.source.columns);
  static constexpr int kHalf =
      kInput + (S.pass.grad_taps ? S.exchange_words(S.result.rows, S.result.columns) : 0);

  static HW_INLINE Word* shared(int offset) { return ptx::shared_memory() + offset; }
  HW_INLINE Word* team_memory(int offset) const {
    return shared(kTeams + team_.index() * kTeamWords + offset);
  }

  HW_INLINE void convolve_item() {
    if constexpr (S.pass.grad_bias) bias_ += source_.sum();
    const int exponent = source_.publish();
    float share = 0;
    if constexpr (S.pass.grad_taps) share = taps_gradient_.admit(exponent + input_.publish());
    item_ += step_;
    const bool more = item_ < arguments_.batch;
    if (more) fetch();
    team_.sync();

    if constexpr (S.pass.result || S.pass.grad_taps) transform(share);
    measure();
    team_.sync();

    if constexpr (S.pass.result) {
      const Rescale rescale(exponent + filter_.exponent());
      const float addend = S.pass.backward ? -0.F : bias_;
      Inverse::template finish<Samples<S.data, S.result>>(
          half_, back_, team_.member(), [&](float value) { return rescale(value, addend); },
          [&](int band, auto& samples) { samples.store(result_, band); });
      result_.advance(step_);
    }
  }

  // Everything between the two ends of a plane, for this warp's strips.
  HW_INLINE void transform(float share) {
    const HalfSpectrum<S.operand, S.strips, S.source.rows> source(source_tables_.across, source_);
    const auto input = analyse_input();
    Inverse inverse;
    HW_UNROLL
    for (int band = 0; band < S.period_down / 8; ++band) {
      const auto down = source_tables_.down.get(band);
      HW_UNROLL
      for (int strip = 0; strip < S.strips; ++strip) {
        const Sums spectrum = source.finish(strip, down);
        if constexpr (S.pass.result) {
          const Sums filter = filter_.get(strip, band);
          inverse.set(strip, band, multiply_add(spectrum, S.pass.backward ? filter : conjugate(filter)));
        }
        if constexpr (S.pass.grad_taps && S.same_tables) {
          taps_gradient_.add(strip, band, input.finish(strip, down), spectrum, share);
        } else if constexpr (S.pass.grad_taps) {
          taps_gradient_.add(strip, band, input.finish(strip, input_tables_.down.get(band)), spectrum, share);
        }
      }
    }
    if constexpr (S.pass.result) inverse.start(up_, team_.member() * S.strips, half_);
  }

  HW_INLINE auto analyse_input() const {
    using Half = HalfSpectrum<S.operand, S.strips, S.result.rows>;
    if constexpr (!S.pass.grad_taps) {
      return nullptr;
    } else if constexpr (S.same_tables) {
      return Half(source_tables_.across, input_);
    } else {
      return Half(input_tables_.across, input_);
    }
  }

  HW_INLINE void fetch() {
    source_.fetch(step_);
    if constexpr (S.pass.grad_taps) input_.fetch(step_);
  }

  HW_INLINE void measure() {
    source_.measure();
    if constexpr (S.pass.grad_taps) input_.measure();
  }

  HW_INLINE void load_tables() {
    source_tables_.fill(tables_.source, team_.member());
    if constexpr (S.pass.grad_taps && !S.same_tables) {
      input_tables_.fill(tables_.result, team_.member());
    }
    if constexpr (S.pass.result) {
      up_.template fill<kThreads>(tables_.result.up);
      back_.template fill<kThreads>(tables_.result.back);
    }
  }

  HW_INLINE void finish_bias_gradient() {
    const auto warp_sum = [](float value) {
      HW_UNROLL
      for (int mask = 16; mask > 0; mask /= 2) value += ptx::shuffle_xor(value, mask);
      return value;
    };
    Word* sums = shared(kSourceSlot * TeamOf<S>::kSlotWords);
    const float own = warp_sum(bias_);
    if (lane() == 0) sums[team_.warp()] = __builtin_bit_cast(Word, own);
    ptx::sync_block();
    const float total = warp_sum(lane() < kThreads / 32 ? __builtin_bit_cast(float, sums[lane()]) : 0);
    if (ptx::thread_index() > 0) return;
    if (arguments_.slices == 1) {
      store_scalar<S.data>(arguments_.grad_bias, channel_, total);
    } else {
      store_scalar<Scalar::kFp32>(arguments_.grad_bias, ptx::block_index(), total);
    }
  }

  const PlaneArguments& arguments_;
  const PlaneTables& tables_;
  const TeamOf<S> team_;
  const int channel_ = ptx::block_index() % arguments_.channels;
  const int slice_ = ptx::block_index() / arguments_.channels;
  const int step_ = arguments_.slices * S.teams;
  int item_ = slice_ * S.teams + team_.index();

  PlaneReader<S, S.source, kSourceSlot> source_{
      team_, {arguments_.source, item_, channel_}, team_memory(0)};
  PlaneReader<S, S.result, kInputSlot> input_{
      team_, {arguments_.input, item_, channel_}, team_memory(kInput)};
  typename Inverse::Half half_{team_memory(kHalf)};
  PlaneView<S.data> result_{arguments_.result, item_, channel_};

  AnalysisTables<S, S.source> source_tables_{shared(kSourceTables)};
  AnalysisTables<S, S.result> input_tables_{shared(kInputTables)};
  Shelf<Strip<S.operand, S.period_down>, Inverse::kRowStrips, S.held.up> up_{shared(kUp)};
  Shelf<Band<S.operand, S.period_across>, S.result.columns / 8, S.held.back> back_{shared(kBack)};

  Filter<S> filter_{team_, shared(kFilter)};
  TapsGradient<S> taps_gradient_;
  float bias_ = 0;  // In the backward pass, this lane's part of its gradient.
};

}  // namespace halfwave
