// Finds the samples of one window of a line, and moves runs of them between main memory and a lane.
#pragma once

#include "kernels/device/io.cuh"
#include "kernels/line/shape.h"

namespace halfwave {

struct LineIndex {
  int item;
  int channel;
  int row;
};

// One window of one line. Spectra have `positions` in each row.
template <LineFormat F>
class LineView {
 public:
  static constexpr int kBytes = scalar_bytes(F.data);

  HW_INLINE LineView(const LineArguments& arguments, const Lines& lines, LineIndex at,
                     int positions, bool exists = true)
      : lines_(lines) {
    if constexpr (F.spectra) {
      const long long row =
          at.item * lines.item_stride + at.channel * lines.channel_stride + at.row;
      origin_ = static_cast<char*>(lines.data) + row * positions * kBytes;
      exponents_ = lines.exponents + row;
      count_ = exists;
    } else {
      const int item = F.tiled ? at.item / arguments.tiles : at.item;
      const int first = lines.first + (F.tiled ? at.item % arguments.tiles * arguments.step : 0);
      const long long start = item * lines.item_stride + at.channel * lines.channel_stride;
      origin_ = static_cast<char*>(lines.data) + (start + (kScattered ? 0 : first)) * kBytes;
      first_ = first;
      item_ = item;
      channel_ = at.channel;
      const int beyond = F.wraps ? lines.length : 0;
      begin_ = F.tiled ? greater(lines.begin, -first - beyond) : lines.begin;
      const int end = F.tiled ? lesser(lines.end, lines.length - first + beyond) : lines.end;
      count_ = exists ? greater(end - begin_, 0) : 0;
    }
  }

  HW_INLINE bool has(int position) const {
    if constexpr (F.spectra) return count_ != 0;
    const bool inside = static_cast<unsigned>(position - begin_) < count_;
    return inside & (!F.spaced || index_at(position) % lines_.spacing == 0);
  }

  // Of `count` samples from position `own + offset` on, in the tensor that is `other` to this one.
  // Where samples are contiguous, a constant offset costs no instruction.
  HW_INLINE char* address(int own, int offset, int count, const Beside& other) const {
    char* const origin = origin_ + (other.start + item_ * other.item + channel_ * other.channel);
    if constexpr (kScattered) {
      int sample = index_at(own + offset);
      if constexpr (F.spaced) sample /= lines_.spacing;
      if constexpr (F.padded)
        sample = repeated_sample(lines_.mode, sample - lines_.before, lines_.size);
      const int stride = F.strided ? lines_.sample_stride * kBytes + other.sample : kBytes;
      return ptx::opaque(origin) + static_cast<long long>(sample) * stride;
    } else {
      constexpr long long kStep = F.reversed ? -kBytes : kBytes;
      if constexpr (F.wraps) own = index_at(own + offset) - first_ - offset;
      return ptx::opaque(origin + own * kStep) + (F.reversed ? offset + count - 1 : offset) * kStep;
    }
  }

  HW_INLINE const Lines& lines() const { return lines_; }
  HW_INLINE int* exponents() const { return exponents_; }

 private:
  static constexpr bool kScattered = F.spaced || F.padded || F.strided;

  // In the whole line, with its spaces and its padding.
  HW_INLINE int index_at(int position) const {
    const int index = F.reversed ? first_ - position : first_ + position;
    return F.wraps ? repeated_sample(PaddingMode::kCircular, index, lines_.length) : index;
  }

  const Lines& lines_;
  char* origin_;
  int first_ = 0;
  int item_ = 0;
  int channel_ = 0;
  int* exponents_ = nullptr;
  int begin_ = 0;
  unsigned count_;
};

// `Count` neighbouring samples in the tensor's own type, in the order of memory.
template <LineFormat F, int Count>
struct Run {
  static constexpr int kBytes = scalar_bytes(F.data);
  static constexpr int kWords = Count * kBytes / 4;
  static constexpr int kMoved = F.aligned ? lesser(Count, 16 / kBytes) : 1;

  static constexpr int place(int i) { return F.reversed ? Count - 1 - i : i; }

  static HW_INLINE float get(const Word* words, int i) {
    if constexpr (kBytes == 4) {
      return __builtin_bit_cast(float, words[place(i)]);
    } else {
      float low, high;
      ptx::unpack<F.data>(words[place(i) / 2], low, high);
      return place(i) % 2 == 0 ? low : high;
    }
  }

  // The words must start as zeros.
  static HW_INLINE void load(Word* words, const LineView<F>& line, int own, int offset,
                             const Beside& other) {
    Word singles[Count] = {};
    HW_UNROLL
    for (int at = 0; at < Count; at += kMoved) {
      const int first = offset + lesser(place(at), place(at + kMoved - 1));
      ptx::load_if<kMoved * kBytes>(line.has(own + first),
                                    kMoved * kBytes == 2 ? singles + at : words + at * kBytes / 4,
                                    line.address(own, first, kMoved, other));
    }
    if constexpr (kMoved * kBytes == 2) {
      HW_UNROLL
      for (int i = 0; i < kWords; ++i) words[i] = singles[2 * i] | singles[2 * i + 1] << 16;
    }
  }

  static HW_INLINE void pack(Word* words, const float* values) {
    float in_order[Count];
    HW_UNROLL
    for (int i = 0; i < Count; ++i) in_order[i] = values[place(i)];
    const auto rounded = Values<F.data, Count>::of(in_order);
    HW_UNROLL
    for (int i = 0; i < kWords; ++i) words[i] = rounded.words[i];
  }

  static HW_INLINE void store(const float* values, const LineView<F>& line, int own, int offset,
                              const Beside& other) {
    Word words[kWords];
    pack(words, values);
    HW_UNROLL
    for (int at = 0; at < Count; at += kMoved) {
      const int first = offset + lesser(place(at), place(at + kMoved - 1));
      const Word* const moved = words + at * kBytes / 4;
      const Word high = *moved >> 16;
      ptx::store_if<kMoved * kBytes>(line.has(own + first), at * kBytes % 4 == 0 ? moved : &high,
                                     line.address(own, first, kMoved, other));
    }
  }
};

// Two neighbouring channels' samples of one position.
template <LineFormat F>
using ChannelPair = Run<LineFormat{F.data}, 2>;

}  // namespace halfwave
