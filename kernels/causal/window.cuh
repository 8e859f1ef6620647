// What a block of the head's kernel holds in shared memory: rows of samples, and the taps.
//
// A zero of the band would make a NaN of a later sample that is not finite. So such a sample is
// *irregular*: a zero takes its place here, and its terms are added one by one. Values so large
// that they have no leading part are irregular too.
#pragma once

#include "kernels/causal/line.cuh"
#include "kernels/device/parts.cuh"

namespace halfwave::causal {

template <HeadShape S>
class Window {
 public:
  static constexpr int kThreads = S.threads();
  static constexpr int kRow = S.kRow;

  HW_INLINE explicit Window(const HeadArguments& arguments) : arguments_(arguments) {
    channel = ptx::block_index();
    rows.first = arguments.block_rows * arguments.row_blocks.split(channel);
    rows.end = lesser(rows.first + arguments.block_rows, arguments.rows);
    first_item = arguments.item_blocks.split(channel) << S.log_items;
    // 64 rows of results go back together, so the first of them meet rows before the line's start.
    top_ =
        greater(rows.first + arguments.shift - (arguments.lag_rows - 1), 1 - (kRow >> S.log_items));
    if constexpr (S.kind.packed) {
      for (int row = top_ + ptx::thread_index(); row < rows.end; row += kThreads)
        pieces()[row - top_] = sum_.sequences.piece(row, S.kLogRow, arguments.gap);
      ptx::sync_block();
    }
  }

  int channel;
  int first_item;
  Interval rows;  // Of the results.

  static HW_INLINE bool is_regular(float value) {
    return ptx::magnitude(value) <= (S.orders() > 1 ? 0x1.fep127F : 0x1.fffffep127F);
  }

  // The block's rows, of results or of samples, are numbered with the items running fastest.
  HW_INLINE int item_of(int number) const {
    return first_item + (number & ((1 << S.log_items) - 1));
  }
  HW_INLINE int row_of(int number) const { return number >> S.log_items; }
  HW_INLINE int result_rows() const { return (rows.end - rows.first) << S.log_items; }

  HW_INLINE Piece piece(int row) const {
    if constexpr (S.kind.packed) return pieces()[greater(lesser(row, rows.end - 1) - top_, 0)];
    return {row * kRow, {0, sum_.sequences.length}};
  }

  // The samples that meet a row of results at `lag` rows' distance, in the first plane.
  HW_INLINE const Word* samples(int part, int number, int lag) const {
    return zeros(part) +
           4 * (1 + number + (rows.first + arguments_.shift - top_ - lag) * (1 << S.log_items));
  }
  static HW_INLINE Word* zeros(int part) {
    constexpr int kStart = S.window_start();
    return ptx::shared_memory() + kStart + part * kWindowWords;
  }

  // Word u holds the taps at u - lead and the one before, so that any lane finds its pair in one.
  static HW_INLINE Word* band(int part) {
    constexpr int kStart = S.bands_start() + kRow;
    return ptx::shared_memory() + kStart + part * kBandWords;
  }

  // These two return whether all that this thread has met is regular.

  HW_INLINE bool take_taps(int taps, int taps_to_check) const {
    constexpr int kInFlight = lesser(divide_up((S.lag_rows + 1) * kRow, kThreads), 12);
    const Line<S.kind> line(sum_, first_item, channel);
    const int end = kRow * arguments_.lag_rows;
    bool regular = true;
    HW_ROLLED
    for (int first = ptx::thread_index() - kRow; first < end; first += kInFlight * kThreads) {
      float values[kInFlight];
      HW_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const int lag = first + i * kThreads - arguments_.lead;
        values[i] = line.tap(first - arguments_.lead, i * kThreads,
                             static_cast<unsigned>(lag) < static_cast<unsigned>(taps));
      }
      HW_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * kThreads >= end) break;
        regular &= is_regular(values[i]);
        float none = 0;
        HW_UNROLL
        for (int part = 0; part < S.tap_parts(); ++part) {
          auto* const halves = reinterpret_cast<unsigned short*>(band(part) + first + i * kThreads);
          halves[0] = halves[3] = take_part<S.operand()>(values[i], none);
        }
      }
    }
    HW_ROLLED
    for (int lag = taps + ptx::thread_index(); lag < taps_to_check; lag += kThreads)
      regular &= is_finite(line.tap(lag));
    return regular;
  }

  // `meanwhile` runs while the first samples are on their way.
  template <class Meanwhile>
  HW_INLINE bool take_samples(Meanwhile meanwhile) const {
    constexpr int kInFlight = (kVector > 2 ? 16 : 32) / (S.kind.source_gate ? 2 : 1);
    // A thread keeps to one item. Places count samples from the first row on.
    constexpr int kSharing = kThreads >> S.log_items;
    constexpr int kStep = kSharing * kVector;
    const int own_item = static_cast<unsigned>(ptx::thread_index()) / kSharing;
    const Line<S.kind> line(sum_, first_item + own_item, channel);
    const int count = (rows.end + arguments_.shift - top_) * kRow;
    const int end = first_item + own_item >= sum_.items ? 0
                    : S.kind.packed ? count
                                    : lesser(count, sum_.sequences.length - top_ * kRow);
    Run values[kInFlight], gates[kInFlight];
    const auto fetch = [&](int first) {
      HW_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const auto load = [&](Run& run, const Lines& lines) {
          const auto address = [&](int time) {
            return line.template address<S.kind.source, kVector>(lines, time);
          };
          const int place = first + i * kStep;
          run = {};
          if constexpr (S.kind.packed) {
            const auto [start, sequence] = piece(top_ + (place >> S.kLogRow));
            const int time = start + (place & (kRow - 1));
            run.load_if(place < end && time >= 0 && time < sequence.end, address(time));
          } else {
            constexpr int kBytes = S.kind.direction() * kStep * scalar_bytes(S.kind.source);
            run.load_if(i * kStep < end - first && i * kStep >= -top_ * kRow - first,
                        address(top_ * kRow + first) + i * kBytes);
          }
        };
        load(values[i], sum_.source.values);
        if constexpr (S.kind.source_gate) load(gates[i], sum_.source.gate);
      }
    };
    int first = (ptx::thread_index() & (kSharing - 1)) * kVector;
    fetch(first);
    meanwhile();
    HW_UNROLL
    for (int part = 0; part < S.source_parts(); ++part) {
      if (S.masks && ptx::thread_index() < 32)
        zeros(part)[lane() / 4 * kPlaneWords + lane() % 4] = 0;
    }
    bool regular = true;
    while (true) {
      HW_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        // A step is some whole rows or a part of one, and so never carries into the next.
        const int row = (first >> S.kLogRow) + i * kStep / kRow;
        const int column = (first & (kRow - 1)) + i * kStep % kRow;
        if (i * kStep < count - first)
          regular &= put((row << S.log_items) + own_item, column, values[i], gates[i]);
      }
      first += kInFlight * kStep;
      if (first >= count) return regular;
      fetch(first);
    }
  }

 private:
  static constexpr int kVector = S.source_vector;
  static constexpr int kWords = divide_up(kVector, 2);
  static constexpr int kWindowWords = S.window_words();
  static constexpr int kPlaneWords = S.plane_words();
  static constexpr int kBandWords = S.band_words();
  using Run = Values<S.kind.source, kVector>;

  static HW_INLINE Piece* pieces() {
    constexpr int kStart = S.pieces_start();
    return reinterpret_cast<Piece*>(ptx::shared_memory() + kStart);
  }

  HW_INLINE bool put(int number, unsigned column, const Run& values, const Run& gates) const {
    const auto [start, sequence] = piece(top_ + row_of(number));
    const Interval own{sequence.first - start - int(column), sequence.end - start - int(column)};
    Word words[kWords];
    const auto store = [&](int part) {
      Word* const row = zeros(part) + column / 8 * kPlaneWords + 4 * (1 + number);
      if constexpr (kVector > 1) {
        store_words<kWords>(words, row + column % 8 / 2);
      } else {
        reinterpret_cast<unsigned short*>(row)[column % 8] = words[0];
      }
    };
    if constexpr (S.source_parts() == 1) {
      // One more in an exponent of all ones carries into the sign.
      constexpr Word kUnits = S.operand() == Scalar::kBf16 ? 0x00800080 : 0x04000400;
      constexpr Word kSigns = 0x80008000;
      Word carries = 0;
      HW_UNROLL
      for (int i = 0; i < kWords; ++i) {
        const Word word = values.words[S.kind.backward ? kWords - 1 - i : i];
        carries |= (word & (kSigns - kUnits)) + kUnits;
        words[i] = S.kind.backward && kVector > 1 ? word << 16 | word >> 16 : word;
      }
      const bool whole = !S.kind.packed || (own.first <= 0 && own.end >= kVector);
      if ((carries & kSigns) == 0 && whole) {
        store(0);
        return true;
      }
    }
    bool regular = true;
    float samples[2 * kWords] = {};
    HW_UNROLL
    for (int i = 0; i < kVector; ++i) {
      const int in_memory = S.kind.backward ? kVector - 1 - i : i;
      float value = values.get(in_memory);
      if constexpr (S.kind.source_gate) value *= gates.get(in_memory);
      if (S.kind.packed && (i < own.first || i >= own.end)) value = 0;
      regular &= is_regular(value);
      samples[i] = is_regular(value) ? value : 0;
    }
    HW_UNROLL
    for (int part = 0; part < S.source_parts(); ++part) {
      HW_UNROLL
      for (int i = 0; i < kWords; ++i)
        words[i] = take_part<S.operand()>(samples[2 * i], samples[2 * i + 1]);
      store(part);
    }
    return regular;
  }

  const HeadArguments& arguments_;
  const Sum& sum_ = arguments_.sum;
  int top_;  // The first row of samples.
};

}  // namespace halfwave::causal
