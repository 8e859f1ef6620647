// A convolution of lines in which no sample changes a bit of an earlier result. Compiled for host
// and device. docs/internals/causal.md explains it.
//
//   result[i] = sum over j of taps[j] source[first + i - j]
//
// The first taps, the *head*, are summed directly. The others are shared out among *levels*, whose
// transforms see only chunks that have ended: see level.h.
#pragma once

#include "kernels/core/direct_sum.h"

namespace halfwave::causal {

// Up to this many taps, a result that a transform's noise could spoil is summed directly.
inline constexpr int kLongestRepaired = 4096;
// Terms that are added up apart, so that long sums keep their accuracy.
inline constexpr int kTermsAtOnce = 256;

template <class Real>
inline constexpr Real kNan = __builtin_bit_cast(float, 0x7fc00000);
template <class Real>
inline constexpr Real kInfinity = __builtin_bit_cast(float, 0x7f800000);

// An aligned stretch of a line, as one sequence sees it: the others' samples are zeros.
struct Piece {
  int start = 0;
  Interval sequence;
};

// The sequences that are packed along each line.
struct Sequences {
  const int* offsets = nullptr;  // They rise from 0 to the length. With none, a line is one.
  int count = 1;
  int length = 0;

  [[nodiscard]] constexpr Interval at(int index) const {
    return offsets == nullptr ? Interval{0, length} : Interval{offsets[index], offsets[index + 1]};
  }
  [[nodiscard]] constexpr int index_around(int time) const {
    return last_where([&](int index) { return offsets[index] <= time; });
  }
  [[nodiscard]] constexpr Interval around(int time) const { return at(index_around(time)); }

  // A stretch that several sequences share is a piece for each, and `gap` empty ones follow each
  // sequence. So the host knows their number without reading the offsets.
  [[nodiscard]] constexpr int pieces(int log_size, int gap = 0) const {
    return divide_up(length, 1 << log_size) + (count - 1) * (1 + gap);
  }
  [[nodiscard]] constexpr Piece piece(int index, int log_size, int gap = 0) const {
    const int own =
        last_where([&](int i) { return (offsets[i] >> log_size) + i * (1 + gap) <= index; });
    return {(index - own * (1 + gap)) * (1 << log_size), at(own)};
  }

  template <class Test>
  [[nodiscard]] constexpr int last_where(Test holds) const {
    int last = 0;
    for (int end = count; end - last > 1;) {
      const int middle = (last + end) / 2;
      (holds(middle) ? last : end) = middle;
    }
    return last;
  }
};

// Strides count elements. `data` is at the first time, which backward is a line's last element.
struct Lines {
  void* data = nullptr;
  long long item_stride = 0;
  long long channel_stride = 0;

  [[nodiscard]] constexpr long long offset(int item, int channel) const {
    return item * item_stride + channel * channel_stride;
  }
};

// Values are multiplied by the gate's, if there is one, as they are read or written.
struct GatedLines {
  Lines values;
  Lines gate;
};

// What one level adds to some slots of each line. A slot is as long as the level's chunks.
struct Past {
  void* sums = nullptr;   // [items, channels, slots, size], in the type of the head's sums.
  void* noise = nullptr;  // [items, channels, slots]: no sum's error is larger.
  int log_size = 0;
  int first_slot = 0;
  int slots = 0;

  // Earlier results of a sequence have no terms in the level, and their sums must not be read.
  [[nodiscard]] constexpr bool reaches(int time, Interval sequence) const {
    return time - sequence.first >= 1 << log_size;
  }
  [[nodiscard]] constexpr long long noise_index(int line, int time) const {
    return 1LL * line * slots + (time >> log_size) - first_slot;
  }
  [[nodiscard]] constexpr long long sum_index(int line, int time) const {
    return (1LL * line * slots - first_slot) * (1 << log_size) + time;
  }
};

// What a kernel must know of a Sum when it is compiled. Gates and the bias are of the source's
// type.
struct SumKind {
  Scalar source = Scalar::kFp32;
  Scalar taps = Scalar::kFp32;
  Scalar result = Scalar::kFp32;
  bool backward = false;  // Time runs from each line's end.
  bool reversed_taps = false;
  bool source_gate = false;
  bool result_gate = false;
  bool second_result = false;
  bool bias = false;
  bool skip = false;
  bool packed = false;
  int levels = 0;

  [[nodiscard]] constexpr int direction() const { return backward ? -1 : 1; }
  [[nodiscard]] constexpr int tap_direction() const { return reversed_taps ? -1 : 1; }
};

// What a tap that is not finite makes of the zeros that stand for no sample.
enum class Padding : unsigned char {
  kMultiplied,  // NaNs, as in torch's outputs.
  kSkipped,
  kAllZerosSkipped,  // Some of them lie among the samples.
};

struct Sum {
  static constexpr int kMostLevels = 4;
  static constexpr int kFewResults = 8;  // In a line. A GPU gives each of so few a warp.

  SumKind kind;
  int items = 0;
  int channels = 0;
  Sequences sequences;
  int first = 0;  // The first result's time. It is 0 where sequences are packed.
  int results = 0;
  int taps = 0;
  int head = 0;
  Padding padding = Padding::kMultiplied;

  GatedLines source;
  Lines latest;  // If there is one result, a GPU may be given its own sample here, and stores it.
  GatedLines result;
  GatedLines second_result;
  Lines filters;
  const void* bias = nullptr;
  const void* skip = nullptr;  // Joins the first tap. It is in the type of the sums.

  Past past[kMostLevels];
  // A result is summed directly unless it is this many times its noise. With 0, none is.
  float margin = 0;
  bool repairs = true;  // Otherwise such results are left as NaNs.
  // A GPU's first launch marks here the lines that its second must repair. They start as zeros.
  bool* doubtful = nullptr;

  // The taps that the results can meet.
  [[nodiscard]] constexpr int reach() const { return lesser(taps, first + results); }

  // Joins a head's sum and the levels'. Nothing later than the result has a say: not even the rest
  // of its block, which may turn out to be silent. A NaN asks for a repair, if there is a margin.
  template <class Real>
  [[nodiscard]] constexpr Real join(Real direct, Real transformed, Real noise) const {
    const Real total = direct + transformed;
    if (margin > 0)
      return absolute(total) >= margin * noise && is_finite(total) ? total : kNan<Real>;
    return transformed != 0 && absolute(total) < noise ? 0 : total;
  }

  template <class Real>
  [[nodiscard]] constexpr bool counts(bool is_sample, Real value) const {
    return padding == Padding::kMultiplied ||
           (is_sample && (padding == Padding::kSkipped || value != 0));
  }
};

}  // namespace halfwave::causal
