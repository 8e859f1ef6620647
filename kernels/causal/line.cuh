// One line of a causal sum: its samples and taps, and all that happens to a result after its head.
#pragma once

#include "kernels/causal/shape.h"
#include "kernels/device/io.cuh"

namespace halfwave::causal {

template <SumKind K>
class Line {
 public:
  using Real = RealOf<K.source>;
  static constexpr Scalar kSums = K.source == Scalar::kFp64 ? Scalar::kFp64 : Scalar::kFp32;

  HW_INLINE Line(const Sum& sum, int item, int channel)
      : sum_(sum), item_(item), channel_(channel) {}

  // Of the first in memory among `Count` neighbours from a position on.
  template <Scalar Element, int Count = 1>
  HW_INLINE char* address(const Lines& lines, int position) const {
    const int distance = K.backward ? 1 - Count - position : position;
    return static_cast<char*>(lines.data) + scalar_bytes(Element) * lines.offset(item_, channel_) +
           1LL * scalar_bytes(Element) * distance;
  }

  template <Scalar Element, int Count>
  HW_INLINE void load(const Lines& lines, int position, Real (&values)[Count]) const {
    Real run[Count];
    DeviceIo::load_if<Element, Count>(true, address<Element, Count>(lines, position), 0, run);
    HW_UNROLL
    for (int i = 0; i < Count; ++i) values[i] = run[K.backward ? Count - 1 - i : i];
  }

  HW_INLINE Real sample(int time) const {
    const Real value = load_scalar<K.source>(address<K.source>(sum_.source.values, time), 0);
    if constexpr (!K.source_gate) return value;
    return value * load_scalar<K.source>(address<K.source>(sum_.source.gate, time), 0);
  }

  HW_INLINE void store_latest() const {
    store_scalar<K.source>(address<K.source>(sum_.source.values, sum_.first), 0,
                           load_scalar<K.source>(address<K.source>(sum_.latest, 0), 0));
  }

  // A distance that is a constant takes no instruction.
  HW_INLINE Real tap(int lag, int further = 0, bool exists = true) const {
    const long long index = sum_.filters.offset(item_, channel_) + K.tap_direction() * lag;
    return DeviceIo::load_if<K.taps>(
        exists, static_cast<const char*>(sum_.filters.data) + scalar_bytes(K.taps) * index,
        K.tap_direction() * further);
  }

  // The definition, for every `step`-th lag from `first` up to `end`.
  HW_INLINE Real sum_terms(int time, Interval sequence, int end, int first = 0,
                           int step = 1) const {
    Real total = 0;
    HW_ROLLED
    for (; first < end && !is_nan(total); first += step * kTermsAtOnce) {
      Real some = 0;
      HW_UNROLL_4
      for (int lag = first; lag < lesser(first + step * kTermsAtOnce, end); lag += step) {
        const bool exists = time - lag >= sequence.first && time - lag < sequence.end;
        const Real value = exists ? sample(time - lag) : 0;
        const Real product = value * tap(lag);
        some += sum_.counts(exists, value) ? product : 0;
      }
      total += some;
    }
    return total;
  }

  // These take neighbouring results, from the one at `index` on.

  template <int Count>
  HW_INLINE void add_bias_and_skip(int index, Real (&sums)[Count]) const {
    if constexpr (K.bias) {
      const Real bias = load_scalar<K.source>(sum_.bias, channel_);
      HW_UNROLL
      for (Real& sum : sums) sum += bias;
    }
    if constexpr (!K.skip) return;
    const Real skip = load_scalar<kSums>(sum_.skip, channel_);
    Real values[Count], gates[Count];
    load<K.source>(sum_.source.values, sum_.first + index, values);
    if constexpr (K.source_gate) load<K.source>(sum_.source.gate, sum_.first + index, gates);
    HW_UNROLL
    for (int i = 0; i < Count; ++i)
      sums[i] += skip * (K.source_gate ? values[i] * gates[i] : values[i]);
  }

  template <int Count>
  HW_INLINE void add_levels(int index, Interval sequence, Real (&sums)[Count]) const {
    if constexpr (K.levels > 0) {
      constexpr int kRun = lesser(Count, 4);
      const int time = sum_.first + index;
      Real transformed[Count] = {}, noise[Count] = {};
      HW_UNROLL
      for (int level = 0; level < K.levels; ++level) {
        const Past& past = sum_.past[level];
        const bool any = past.reaches(time + Count - 1, sequence);
        Real own[Count];
        HW_UNROLL
        for (int i = 0; i < Count; i += kRun) {
          DeviceIo::load_if<kSums, kRun>(any, static_cast<const char*>(past.sums),
                                         past.sum_index(line(), time + i), own + i);
        }
        const Real own_noise = DeviceIo::load_if<kSums>(any, static_cast<const char*>(past.noise),
                                                        past.noise_index(line(), time));
        HW_UNROLL
        for (int i = 0; i < Count; ++i) {
          if (K.packed && !past.reaches(time + i, sequence)) continue;
          transformed[i] += own[i];
          noise[i] += own_noise;
        }
      }
      HW_UNROLL
      for (int i = 0; i < Count; ++i) sums[i] = sum_.join(sums[i], transformed[i], noise[i]);
    }
  }

  // A bit for each that is stored as a NaN.
  template <int Count>
  HW_INLINE int nans(int index) const {
    Real results[Count];
    load<K.result>(sum_.result.values, index, results);
    int bits = 0;
    HW_UNROLL
    for (int i = 0; i < Count; ++i) bits |= int{is_nan(results[i])} << i;
    return bits;
  }

  // Stores those that have a bit in `wanted`.
  template <int Count>
  HW_INLINE void store(int index, const Real (&sums)[Count], int wanted = 1) const {
    write<K.result_gate>(sum_.result, index, sums, wanted);
    if constexpr (K.second_result) write<true>(sum_.second_result, index, sums, wanted);
  }

  // Sends for what these will read of a row of results, while its head is summed.
  HW_INLINE void prefetch_row(bool wanted, int index) const {
    constexpr int kRow = HeadShape::kRow;
    const auto prefetch = [&](bool exists, const char* first, int bytes) {
      HW_UNROLL
      for (int at = 0; at < bytes; at += 128) ptx::prefetch_to_l2_if(exists, first + at);
    };
    const auto prefetch_gate = [&](const Lines& gate) {
      prefetch(wanted && index + kRow <= sum_.results, address<K.source, kRow>(gate, index),
               kRow * scalar_bytes(K.source));
    };
    if constexpr (K.result_gate) prefetch_gate(sum_.result.gate);
    if constexpr (K.second_result) prefetch_gate(sum_.second_result.gate);
    HW_UNROLL
    for (int level = 0; level < K.levels; ++level) {
      const Past& past = sum_.past[level];
      const int time = (sum_.first + index) / kRow * kRow;
      prefetch(wanted && time >> past.log_size >= past.first_slot,
               static_cast<const char*>(past.sums) + sizeof(Real) * past.sum_index(line(), time),
               kRow * sizeof(Real));
    }
  }

  HW_INLINE int line() const { return item_ * sum_.channels + channel_; }

 private:
  template <bool Gated, int Count>
  HW_INLINE void write(const GatedLines& lines, int index, const Real (&sums)[Count],
                       int wanted) const {
    Real gates[Count], run[Count];
    if constexpr (Gated) load<K.source>(lines.gate, index, gates);
    const auto in_memory = [](int i) { return K.backward ? Count - 1 - i : i; };
    HW_UNROLL
    for (int i = 0; i < Count; ++i) run[in_memory(i)] = Gated ? sums[i] * gates[i] : sums[i];
    char* const first = address<K.result, Count>(lines.values, index);
    if constexpr (Count > 1) {
      if (wanted == (1 << Count) - 1) return Values<K.result, Count>::of(run).store_if(true, first);
    }
    HW_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (wanted >> i & 1) store_scalar<K.result>(first, in_memory(i), run[in_memory(i)]);
    }
  }

  const Sum& sum_;
  int item_;
  int channel_;
};

}  // namespace halfwave::causal
