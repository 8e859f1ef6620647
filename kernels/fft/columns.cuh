// The columns in main memory that one block of the FFT kernel transforms.
#pragma once

#include "kernels/device/fragment.cuh"
#include "kernels/device/point.cuh"
#include "kernels/device/scaling.cuh"
#include "kernels/fft/shape.h"

namespace halfwave {

using Phasor = Point<float>;

HW_INLINE Phasor polar(float radians) {
  Phasor unit;
  ptx::cos_and_sin(radians, unit.re, unit.im);
  return unit;
}

template <FftPass P>
class FftColumns {
 public:
  static constexpr int kSourceWords = scalar_bytes(P.source) / 2;
  static constexpr int kResultWords = scalar_bytes(P.result) / 2;
  // Whole lines wait for memory once. Other passes have too few registers for that.
  static constexpr bool kLoadsTogether = P.columns_an_item() == 1;

  HW_INLINE FftColumns(const FftArguments& arguments, unsigned block) : arguments_(arguments) {
    const unsigned long long first = 1ULL * block * P.columns;
    item_ = first / kEach;
    first_ = first % kEach;
    const long long left = arguments.items * kEach - first;
    count_ = left < P.columns ? left : P.columns;
    source_ = start(arguments.source, kSourceWords);
    result_ = start(arguments.result, kResultWords);
  }

  // The whole block calls this.
  static HW_INLINE void prefetch(const FftArguments& arguments) {
    constexpr unsigned kAhead = P.blocks_ahead();
    const unsigned block = ptx::block_index() + kAhead;
    if (kAhead == 0 || 1LL * block * P.columns >= arguments.items * kEach) return;
    const FftColumns columns(arguments, block);
    constexpr unsigned kRun = 16 / kSourceWords;
    HW_UNROLL
    for (unsigned first = 0; first < P.columns * kPoints; first += kRun * P.threads()) {
      const unsigned i = first + kRun * ptx::thread_index();
      const unsigned column = kEach == 1 ? i / kPoints : i % P.columns;
      const unsigned position = kEach == 1 ? i % kPoints : i / P.columns;
      ptx::prefetch_to_l2_if(column < columns.count_ && position < kPoints,
                             columns.source(column, position));
    }
  }

  // The tensor may end within the last block.
  HW_INLINE bool exists(unsigned column) const { return P.columns == 1 || column < count_; }

  // A column that does not exist repeats the first, so that loads need no predicate.
  HW_INLINE unsigned readable(unsigned column) const { return exists(column) ? column : 0; }

  HW_INLINE unsigned later_index(unsigned column) const { return within(column) / P.inner; }

  HW_INLINE const Word* source(unsigned column, unsigned position) const {
    return source_ + (item(column) * kItem + position * kEach + within(column)) * kSourceWords;
  }

  HW_INLINE Word* result(unsigned column, unsigned frequency) const {
    const unsigned row = later_index(column) * kPoints + frequency;
    return result_ +
           (item(column) * kItem + row * P.inner + within(column) % P.inner) * kResultWords;
  }

  // The operands are the samples over 2^exponent.
  HW_INLINE int exponent(unsigned column) const {
    if (arguments_.peaks == nullptr) return 0;
    const float peak = arguments_.peaks[(item_ + item(column)) / arguments_.items_a_peak];
    return scale_exponent(__builtin_bit_cast(Word, peak), kFftPeakExponent);
  }

  template <int Count>
  static HW_INLINE void load(Word* words, const Word* address) {
    if constexpr (kLoadsTogether) {
      ptx::load_now<4 * Count * kSourceWords>(words, address);
    } else {
      ptx::load_if<4 * Count * kSourceWords>(true, words, address);
    }
  }

  static HW_INLINE Word operand(const Word* sample, int exponent) {
    if constexpr (P.source == P.operand) {
      return sample[0];
    } else if constexpr (P.source == Scalar::kFp32) {
      const float scale = power_of_two(-exponent);
      return ptx::pack<P.operand>(__builtin_bit_cast(float, sample[0]) * scale,
                                  __builtin_bit_cast(float, sample[1]) * scale);
    } else {
      Phasor z;
      ptx::unpack<P.source>(sample[0], z.re, z.im);
      return ptx::pack<P.operand>(z.re, z.im);
    }
  }

  template <int Count>
  static HW_INLINE void store_if(bool wanted, const Phasor* values, int exponent, Word* address) {
    Word words[Count * kResultWords];
    HW_UNROLL
    for (int i = 0; i < Count; ++i) {
      if constexpr (P.result == Scalar::kFp32) {
        const Rescale rescale(exponent);
        words[2 * i] = __builtin_bit_cast(Word, rescale(values[i].re, -0.F));
        words[2 * i + 1] = __builtin_bit_cast(Word, rescale(values[i].im, -0.F));
      } else {
        words[i] = ptx::pack<P.result>(values[i].re, values[i].im);
      }
    }
    ptx::store_if<sizeof words>(wanted, words, address);
  }

 private:
  static constexpr unsigned kPoints = P.points();
  static constexpr unsigned kEach = P.columns_an_item();
  static constexpr unsigned kItem = kPoints * kEach;
  static constexpr bool kOneItem = kEach % P.columns == 0;

  HW_INLINE Word* start(const void* tensor, int words) const {
    char* const bytes = static_cast<char*>(const_cast<void*>(tensor));
    return reinterpret_cast<Word*>(ptx::opaque(bytes + item_ * kItem * 4 * words));
  }

  // Counted from the block's first.
  HW_INLINE unsigned item(unsigned column) const {
    return kOneItem ? 0 : (first_ + column) / kEach;
  }

  HW_INLINE unsigned within(unsigned column) const {
    return kOneItem ? first_ + column : (first_ + column) % kEach;
  }

  const FftArguments& arguments_;
  long long item_;
  unsigned first_;
  unsigned count_;
  const Word* source_;
  Word* result_;
};

}  // namespace halfwave
