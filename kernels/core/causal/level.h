// One level of a partitioned convolution: the taps from `size` up to `end`, by transforms of chunks
// of `size` samples. Compiled for host and device.
//
//   X[i] = fft(chunk i)         H[p] = fft(the taps within `size` of p size)
//   past[j] = ifft(sum over p >= 1 of X[j - p] H[p])
//
// A real stretch of 2 size positions is `size` complex points, with its second half for their
// imaginary parts. Evaluating those at the roots of z^size = i diagonalises negacyclic convolution.
//
// The taps' gradient of packed sequences has the same steps, on pieces in place of chunks:
//
//   gradient[p] = ifft(sum over j of fft(piece j of dy) conj(fft(pieces j - p - 1 and j - p of x)))
#pragma once

#include "kernels/core/causal/sum.h"
#include "kernels/core/rounding.h"

namespace halfwave::causal {

// z^n - w^2 splits into z^(n/2) - w and z^(n/2) + w, and so on down a tree from z^size - i. This is
// w's angle, in turns, at a node with `depth` bits in its path.
template <class Real>
constexpr Real root_turns(int depth, int path) {
  int reversed = 0;
  for (int bit = 0; bit < depth; ++bit) reversed = 2 * reversed + (path >> bit & 1);
  return Real(4 * reversed + 1) / Real(8 << depth);
}

// What is kept of a chunk beside its spectrum.
template <class Real>
struct ChunkRecord {
  Real norm;          // Infinite for taps that must be summed directly.
  int lost : 31;      // The time of its last sample that is not finite, or -1.
  bool integers : 1;  // Of taps.
};

// One operand of the products. It is transformed in some slots of each line.
struct Factor {
  GatedLines lines;
  Scalar element = Scalar::kFp32;
  int stride = 1;  // Or -1.
  int items = 0;   // 1 for taps that all items share.
  int first_slot = 0;
  int slots = 0;
  void* spectra = nullptr;  // [items, channels, slots, size], on a GPU.
  void* records = nullptr;  // [items, channels, slots]

  [[nodiscard]] constexpr bool has(int slot) const {
    return static_cast<unsigned>(slot - first_slot) < static_cast<unsigned>(slots);
  }
};

// Rounds spectra to a named precision, each under a scale of its own.
struct Narrowing {
  Rounding<double> rounding{};
  double top = 0;  // The power of two that a peak is brought to. With 0, nothing is rounded.

  [[nodiscard]] constexpr double scale_for(double peak) const {
    const auto exponent = __builtin_bit_cast(unsigned long long, peak) & 0x7ffULL << 52;
    return top / (peak < 0x1p-900 ? 0x1p-900 : __builtin_bit_cast(double, exponent));
  }
};

// How far a slot's sums can be trusted.
template <class Real>
struct Doubt {
  Real noise = 0;
  int lost_until = 0;    // Earlier times are within reach of a sample that is not finite.
  bool integers = true;  // All the taps are.

  constexpr Doubt operator+(const Doubt& other) const {
    return {noise + other.noise, greater(lost_until, other.lost_until), integers && other.integers};
  }
  // A sum that only noise keeps from zero, or from a count, becomes that.
  [[nodiscard]] constexpr Real settle(Real sum, int time) const {
    const Real nearest = integers ? sum + kRounder - kRounder : 0;
    return time < lost_until ? kNan<Real> : absolute(sum - nearest) < noise ? nearest : sum;
  }

  static constexpr Real kRounder = Real(1.5) * kOnlyIntegers<Real>;
};

struct Level {
  // The source is scaled down by this many times `size`, so that its spectra do not overflow
  // before the results would.
  static constexpr int kHeadroom = 8;

  Scalar transform = Scalar::kFp32;  // Or fp64.
  Scalar sums = Scalar::kFp32;
  bool gradient = false;
  int channels = 0;
  int end = 0;
  Sequences sequences;
  Factor source;  // For the gradient, dy.
  Factor filter;  // For the gradient, x.
  void* products = nullptr;
  Past past;

  double noise = 0;  // Of one term, for chunks of norm 1. With 0, nothing is checked.
  // Then taps that are all integers, or that may be a mask, ask for direct sums.
  bool repairs = false;
  bool may_mask = false;
  Narrowing narrowing;

  [[nodiscard]] constexpr int size() const { return 1 << past.log_size; }
  [[nodiscard]] constexpr int result_items() const { return gradient ? 1 : source.items; }
  [[nodiscard]] constexpr double source_scale() const { return 1.0 / kHeadroom / size(); }

  // A chunk of the source matters only to the sequence that goes on after it.
  [[nodiscard]] constexpr Piece chunk(bool of_filter, int slot) const {
    if (gradient) return sequences.piece(slot, past.log_size);
    const int start = slot << past.log_size;
    if (of_filter) return {start, {0, end}};
    return {start, sequences.around(start + size() - 1)};
  }

  // The earlier chunks that add to a slot. Only the sequence that starts it has any.
  [[nodiscard]] constexpr int depth(int slot) const {
    const int first = sequences.around(slot << past.log_size).first >> past.log_size;
    return lesser(slot - first, filter.slots);
  }

  [[nodiscard]] constexpr long long index(const Factor& factor, int item, int channel,
                                          int slot) const {
    const long long line = 1LL * (factor.items > 1 ? item : 0) * channels + channel;
    return line * factor.slots + slot - factor.first_slot;
  }

  // Of every `step`-th term of a slot. The records are one line's.
  template <class Real>
  [[nodiscard]] constexpr Doubt<Real> doubt(const ChunkRecord<Real>* of_source,
                                            const ChunkRecord<Real>* of_filter, int slot,
                                            int first = 0, int step = 1) const {
    const auto unit = static_cast<Real>(noise / source_scale());
    Doubt<Real> total;
    for (int lag = 1 + first, last = depth(slot); lag <= last; lag += step) {
      if (!source.has(slot - lag)) continue;
      const ChunkRecord<Real> own = of_source[slot - lag - source.first_slot];
      const Real gain = of_filter[lag - 1].norm;
      const bool direct = repairs && gain == kInfinity<Real>;
      total = total + Doubt<Real>{direct ? gain : own.norm * unit * gain,
                                  own.lost < 0 ? 0 : own.lost + end, of_filter[lag - 1].integers};
    }
    return total;
  }

  // The same for any tap of the gradient, from every `step`-th sequence of one line.
  template <class Real>
  [[nodiscard]] constexpr double gradient_noise(const ChunkRecord<Real>* of_source,
                                                const ChunkRecord<Real>* of_filter, int first = 0,
                                                int step = 1) const {
    double total = 0;
    for (int index = first; index < sequences.count; index += step) {
      const Interval own = pieces_of(index);
      Real loudest = 0;
      for (int piece = own.first; piece < own.end; ++piece) {
        loudest = of_filter[piece].norm < loudest ? loudest : of_filter[piece].norm;
        total += noise / source_scale() * of_source[piece].norm * loudest;
      }
    }
    return total;
  }

  [[nodiscard]] constexpr Interval pieces_of(int index) const {
    const auto [first, last] = sequences.at(index);
    if (first == last) return {};
    return {(first >> past.log_size) + index, ((last - 1) >> past.log_size) + index + 1};
  }
};

// Ends the gradient. A filter that stands clear of its noise is taken from `level.past`, and any
// other is summed directly.
struct Gradient {
  Level level;
  void* result = nullptr;  // [channels, level.end], in the type of the sums.
  float margin = 0;
};

}  // namespace halfwave::causal
