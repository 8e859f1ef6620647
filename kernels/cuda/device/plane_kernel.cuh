// Depthwise 2-D convolution of planes that fit on the chip, forward and backward: load, scale,
// transform, product, inverse and store, with no spectrum ever in main memory.
//
// A block serves one channel, and each of its teams takes every so-many-th item. A warp keeps its
// strips of the sum for the filter's gradient in registers for the whole loop. While one plane is
// transformed, the next is on its way into registers, and the one after it into L2.
#pragma once

#include "kernels/cuda/device/plane_reader.cuh"
#include "kernels/cuda/device/plane_taps.cuh"

namespace halfwave {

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
    fetch();
    HW_UNROLL
    for (int ahead = 0; ahead < kPlanesAhead; ++ahead) prefetch(ahead);
    load_tables();
    if constexpr (S.pass.result) {
      filter_.make(team_, {arguments_.taps, 0, channel_}, tables_.taps);
      if (!S.pass.backward && arguments_.bias)
        bias_ = load_scalar<S.data>(arguments_.bias, channel_);
    }
    if constexpr (!kAlone) measure();
    ptx::finish_copies();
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
  static constexpr bool kAlone = S.team_warps() == 1;
  static constexpr bool kFetchesLate = S.fetches_late();
  // A small plane takes less time than a trip to main memory.
  static constexpr int kPlanesAhead = S.source.rows * S.source.columns > 1024 ? 1 : 2;
  // Products under way at once. More hide latency, where there are registers for them.
  static constexpr int kGroup = S.pass.grad_taps && !kAlone ? 2 : 4;

  template <PlaneExtent Extent>
  using Half = HalfSpectrum<S.operand, S.strips, Extent.rows, kGroup>;
  using Inverse =
      Synthesis<S.operand, S.strips, S.period_down, S.period_across, S.result.rows, kGroup>;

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
    if constexpr (kAlone) measure();
    const int exponent = source_.publish();
    float share = 0;
    if constexpr (S.pass.grad_taps) share = taps_gradient_.admit(exponent + input_.publish());
    item_ += step_;
    if constexpr (!kFetchesLate) fetch();
    team_.sync();

    Inverse inverse;
    if constexpr (S.pass.result || S.pass.grad_taps) multiply_spectra(share, inverse);
    if constexpr (kFetchesLate) fetch();
    if constexpr (S.pass.result) inverse.start(up_, team_.member() * S.strips, half_);
    prefetch(kPlanesAhead - 1);
    if constexpr (!kAlone) measure();
    team_.sync();

    if constexpr (S.pass.result) write_result(exponent + filter_.exponent());
  }

  HW_INLINE void write_result(int exponent) {
    const auto write = [&](auto convert) {
      Inverse::template finish<Samples<S.data, S.result>>(
          half_, back_, team_.member(), convert,
          [&](int band, auto& samples) { samples.store(result_, band); });
    };
    const float addend = S.pass.backward ? -0.F : bias_;
    if (is_in_range(exponent)) {
      write([&, scale = power_of_two(exponent)](float value) { return value * scale + addend; });
    } else {
      write([&, rescale = Rescale(exponent)](float value) { return rescale(value, addend); });
    }
    result_.advance();
  }

  // Analyses this warp's strips, and uses each number of the spectrum as soon as it is there.
  HW_INLINE void multiply_spectra(float share, Inverse& inverse) {
    const Half<S.source> source(source_tables_.across, source_);
    const auto input = analyse_input();
    constexpr int kCount = kOwnNumbers<S>;
    constexpr int kEach = S.pass.grad_taps ? divide_up(kGroup, 2) : kGroup;
    HW_UNROLL
    for (int first = 0; first < kCount; first += kEach) {
      const auto spectrum = source.template finish<kEach, kCount>(source_tables_.down, first);
      if constexpr (S.pass.grad_taps) {
        const auto other = input.template finish<kEach, kCount>(input_tables().down, first);
        HW_UNROLL
        for (int i = 0; i < kEach; ++i) {
          if (first + i < kCount) taps_gradient_.add(first + i, other.at[i], spectrum.at[i], share);
        }
      }
      HW_UNROLL
      for (int i = 0; i < kEach; ++i) {
        if (!S.pass.result || first + i >= kCount) continue;
        const Sums filter = filter_.get(first + i);
        inverse.set(first + i,
                    multiply_add(spectrum.at[i], S.pass.backward ? filter : conjugate(filter)));
      }
    }
  }

  HW_INLINE const auto& input_tables() const {
    if constexpr (S.same_tables) {
      return source_tables_;
    } else {
      return input_tables_;
    }
  }

  HW_INLINE auto analyse_input() const {
    if constexpr (S.pass.grad_taps) {
      return Half<S.result>(input_tables().across, input_);
    } else {
      return nullptr;
    }
  }

  HW_INLINE void fetch() {
    source_.fetch(item_ < arguments_.batch);
    if constexpr (S.pass.grad_taps) input_.fetch(item_ < arguments_.batch);
  }

  HW_INLINE void prefetch(int ahead) const {
    const bool exists = arguments_.batch - item_ > (ahead + 1) * step_;
    source_.prefetch(ahead, exists);
    if constexpr (S.pass.grad_taps) input_.prefetch(ahead, exists);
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
    const float total =
        warp_sum(lane() < kThreads / 32 ? __builtin_bit_cast(float, sums[lane()]) : 0);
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
      team_, {arguments_.source, item_, channel_, step_}, team_memory(0)};
  PlaneReader<S, S.result, kInputSlot> input_{
      team_, {arguments_.input, item_, channel_, step_}, team_memory(kInput)};
  typename Inverse::Half half_{team_memory(kHalf)};
  PlaneView<S.data> result_{arguments_.result, item_, channel_, step_};

  AnalysisTables<S, S.source> source_tables_{shared(kSourceTables)};
  AnalysisTables<S, S.result> input_tables_{shared(kInputTables)};
  Shelf<Strip<S.operand, S.period_down>, Inverse::kRowStrips, S.held.up> up_{shared(kUp)};
  Shelf<Band<S.operand, S.period_across>, S.result.columns / 8, S.held.back> back_{shared(kBack)};

  Filter<S> filter_{team_, shared(kFilter)};
  TapsGradient<S> taps_gradient_;
  float bias_ = 0;  // In the backward pass, this lane's part of its gradient.
};

}  // namespace halfwave
