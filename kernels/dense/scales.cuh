// The powers of two that keep a dense layer's spectra in fp16's range. Whatever a matrix product
// sums must share a scale, so these are found before any plane is transformed.
#pragma once

#include "kernels/dense/planes.cuh"
#include "kernels/device/reduce.cuh"

namespace halfwave {

inline constexpr float kLargestFloat = 0x1.fffffep127F;

// Calls `use` with this thread's share of a set, a vector of values at a time.
template <Scalar Data, int Vector, class Use>
HW_INLINE void visit_values(const DenseSets& sets, int set, int part, Use use) {
  constexpr int kBytes = scalar_bytes(Data);
  constexpr int kThreads = ScaleArguments::kMeasureThreads;
  constexpr int kInFlight = Vector == 1 ? 24 : 8;
  const char* const start =
      static_cast<const char*>(sets.data) +
      kBytes * (set / sets.inner * sets.outer_stride + set % sets.inner * sets.inner_stride);
  // Unsigned, since the last step may pass 2^31.
  const unsigned per_run = sets.length / Vector;
  const unsigned count = sets.runs * per_run;
  for (unsigned first = part * kThreads * kInFlight + ptx::thread_index(); first < count;
       first += sets.parts * kThreads * kInFlight) {
    Values<Data, Vector> values[kInFlight];
    HW_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const unsigned index = first + i * kThreads;
      const unsigned run = sets.runs == 1 ? 0 : index / per_run;
      values[i].load_if(index < count, start + kBytes * (run * sets.run_stride +
                                                         (index - run * per_run) * Vector));
    }
    HW_UNROLL
    for (const auto& vector : values) use(vector);
  }
}

template <Scalar Data, class Use>
HW_INLINE void visit_set(const DenseSets& sets, int set, int part, Use use) {
  sets.aligned ? visit_values<Data, 16 / scalar_bytes(Data)>(sets, set, part, use)
               : visit_values<Data, 1>(sets, set, part, use);
}

// A value that is not finite counts as zero: it ruins its own tiles under any scale, and must not
// wipe out the others.
template <Scalar Data, class Use>
HW_INLINE void visit_magnitudes(const DenseSets& sets, int set, int part, Use use) {
  visit_set<Data>(sets, set, part, [&]<int Count>(const Values<Data, Count>& values) {
    HW_UNROLL
    for (int i = 0; i < Count; ++i) {
      const float size = ptx::magnitude(values.get(i));
      use(size <= kLargestFloat ? size : 0.F);
    }
  });
}

template <Scalar Data>
HW_INLINE float find_peak(const DenseSets& sets, int set, int part) {
  if constexpr (Data != Scalar::kFp32) {
    // Two values at a time, which is right unless one is infinite.
    Values<Data, 2> peaks;
    visit_set<Data>(sets, set, part, [&](const auto& values) {
      HW_UNROLL
      for (const Word pair : values.words)
        peaks.words[0] = ptx::max_magnitudes<Data>(peaks.words[0], pair);
    });
    const float peak = ptx::max_magnitude(ptx::magnitude(peaks.get(0)), peaks.get(1));
    if (peak <= kLargestFloat) return peak;
  }
  float peak = 0;
  visit_magnitudes<Data>(sets, set, part,
                         [&](float size) { peak = ptx::max_magnitude(peak, size); });
  return peak;
}

// Whether a frozen filter differs from that whose spectra are kept. The whole block calls this.
template <Scalar Data>
HW_INLINE bool has_changed(const ScaleArguments& arguments, int filter) {
  // A bijection, after which no word can undo a change in the one before: that has reached the
  // upper half. So changes cancel only by chance.
  const auto mixed = [](Checksum bits) {
    constexpr Checksum kGoldenRatio = 0x9e3779b97f4a7c15;
    bits *= kGoldenRatio;
    return bits ^ bits >> 32;
  };
  const auto [of_spectra, of_changed] = arguments.checksums;
  // One thread reads it, since another stream may write it.
  const Checksum kept = ptx::thread_index() == 0 ? of_spectra[filter] : 0;
  Checksum own = mixed(ptx::thread_index() + 1);
  visit_set<Data>(arguments.filters, filter, 0, [&](const auto& values) {
    HW_UNROLL
    for (const Word word : values.words) own = mixed(own ^ word);
  });
  const Checksum difference =
      over_block<ScaleArguments::kMeasureThreads>(mixed(own) - kept, Plus());
  if (ptx::thread_index() == 0) {
    of_changed[filter] = difference == 0 ? 0 : kept + difference;
    if (difference != 0) of_spectra[filter] = 0;
  }
  return difference != 0;
}

// A block finds a filter's exponent, or the peak of a part of an item's group.
template <Scalar Data>
HW_INLINE void measure(const ScaleArguments& arguments) {
  constexpr int kThreads = ScaleArguments::kMeasureThreads;
  int block = ptx::block_index();
  if (block < arguments.filters.count) {
    if (arguments.checksums.of_spectra != nullptr && !has_changed<Data>(arguments, block)) return;
    // The second sum stands in where the first overflows.
    constexpr int kShift = 64;
    float sum = 0;
    float shifted = 0;
    visit_magnitudes<Data>(arguments.filters, block, 0, [&](float size) {
      sum += size;
      shifted += size * power_of_two(-kShift);
    });
    sum = over_block<kThreads>(sum, Plus());
    shifted = over_block<kThreads>(shifted, Plus());
    const bool large = shifted > 1;
    arguments.filter_exponents[block] =
        scale_exponent(__builtin_bit_cast(Word, large ? shifted : sum), kFilterBits - 1) +
        (large ? kShift : 0);
    return;
  }
  // From the end, which leaves the signal's start in L2 for its transforms.
  const int signal_blocks = arguments.signal.count * arguments.signal.parts;
  block = arguments.filters.count + signal_blocks + arguments.input.count * arguments.input.parts -
          1 - block;
  const bool is_signal = block < signal_blocks;
  if (!is_signal) block -= signal_blocks;
  const DenseSets& sets = is_signal ? arguments.signal : arguments.input;
  const float peak =
      over_block<kThreads>(find_peak<Data>(sets, block / sets.parts, block % sets.parts),
                           [](float a, float b) { return ptx::max_magnitude(a, b); });
  (is_signal ? arguments.signal_peaks : arguments.input_peaks)[block] =
      __builtin_bit_cast(Word, peak);
}

// A block turns a group's peaks into exponents. The filter's gradient sums over the items, so there
// each input is scaled down until its product with the signal has the largest item's scale.
HW_INLINE void balance(const ScaleArguments& arguments) {
  constexpr int kThreads = ScaleArguments::kBalanceThreads;
  const int groups = arguments.signal.inner;
  const int group = ptx::block_index();
  // Its time is the trips to L2 that wait for each other, so a warp has several sets under way.
  constexpr int kInFlight = 4;
  const long long stride = kThreads / 32 * groups;
  int headroom = 0;  // Above the least sum of two exponents.
  for (long long first = ptx::thread_index() / 32 * groups + group; first < arguments.signal.count;
       first += kInFlight * stride) {
    Word peaks[2 * kInFlight] = {};  // The signal's and the input's in turn.
    for (int part = lane(); part < greater(arguments.signal.parts, arguments.input.parts);
         part += 32) {
      HW_UNROLL
      for (int i = 0; i < 2 * kInFlight; ++i) {
        const DenseSets& sets = i % 2 == 0 ? arguments.signal : arguments.input;
        const long long set = first + i / 2 * stride;
        Word peak = 0;
        ptx::load_if<4>(set < sets.count && part < sets.parts, &peak,
                        (i % 2 == 0 ? arguments.signal_peaks : arguments.input_peaks) +
                            set * sets.parts + part);
        peaks[i] = greater(peaks[i], peak);
      }
    }
    HW_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const long long set = first + i * stride;
      if (set >= arguments.signal.count) break;
      const int own = scale_exponent(ptx::warp_max(peaks[2 * i]), arguments.top);
      const int other = scale_exponent(ptx::warp_max(peaks[2 * i + 1]), arguments.top);
      if (lane() == 0) arguments.signal_exponents[set] = own;
      headroom = greater(headroom, own + other - 2 * kLeastExponent);
    }
  }
  if (arguments.input.count == 0) return;
  const int sum =
      2 * kLeastExponent +
      static_cast<int>(over_block<kThreads>(
          static_cast<float>(headroom), [](float a, float b) { return ptx::max_magnitude(a, b); }));
  if (ptx::thread_index() == 0) arguments.sum_exponents[group] = sum;
  for (int set = ptx::thread_index() * groups + group; set < arguments.signal.count;
       set += kThreads * groups) {
    arguments.input_exponents[set] = sum - arguments.signal_exponents[set];
  }
}

}  // namespace halfwave
