// Reads and writes lines whose channels, and not whose samples, are neighbours in memory.
//
// One channel alone would use two bytes of each sector. So the warp groups of a group of
// neighbouring channels work in step. Each thread moves some positions of one or two channels, with
// the other channels in the lanes beside it, and the samples change hands in shared memory, four at
// a time. Where a block has too few warp groups, the group is a cluster, whose blocks write into
// each other's.
//
// An exchange takes one or more rounds. These use two buffers in turn, so each needs only one sync.
#pragma once

#include "kernels/device/fragment.cuh"
#include "kernels/line/view.cuh"

namespace halfwave {

// A `position(thread, i)` below gives that of the i-th sample of a warp group's thread. The four of
// a quad must lie alike in all quads. Every thread of the group must make the same calls.
template <ChannelTransposeShape D, int WarpGroups, int GroupThreads, int Start>
class ChannelTranspose {
 public:
  static constexpr int kChannels = D.words == 0 ? 1 : WarpGroups * D.blocks;

  // The words that `fetch` fills for so many quads, and in which `finish_load` leaves them.
  template <LineFormat F>
  static constexpr int words_for(int quads) {
    return greater(4 * (1 + F.gates) * divide_up(quads, kWidth<F>), quads * kQuadWords<F>);
  }

  HW_INLINE ChannelTranspose() {
    if constexpr (D.blocks > 1) ptx::init_mbarriers<2>(ptx::shared_memory() + Start);
  }

  // The channel whose line this thread views, given its warp group's.
  template <LineFormat F>
  static HW_INLINE int moved_channel(int channel) {
    return F.channels_last ? channel - own_channel() + first_moved<F>() : channel;
  }

  template <LineFormat F, int Quads, class Position>
  static HW_INLINE void fetch(Word* words, const LineView<F>& line, Position position) {
    using Plan = Exchange<F, Quads>;
    load_positions<F, Quads>(words, line, position, {});
    if constexpr (F.gates > 0)
      load_positions<F, Quads>(words + 4 * Plan::kUnits, line, position, line.lines().gate);
  }

  template <int Positions, LineFormat F>
  static HW_INLINE void prefetch(const LineView<F>& line, const Beside& other) {
    HW_UNROLL
    for (int first = 0; first < Positions; first += D.blocks * kThreads) {
      const int own = rank() * kThreads + thread();
      ptx::prefetch_to_l2_if(line.has(own + first), line.address(own, first, 1, other));
    }
  }

  // Turns what `fetch` loaded into this thread's own samples, as `F.loaded()` has them.
  template <LineFormat F, int Quads>
  HW_INLINE void finish_load(Word* words) {
    using Plan = Exchange<F, Quads>;
    constexpr int kWords = kQuadWords<F>;
    constexpr int kPitch = Plan::kRoundQuads * GroupThreads * kWords + D.kGapWords;
    Word own[Quads * kWords];
    HW_UNROLL
    for (int round = 0; round < Plan::kRounds; ++round) {
      begin_round(Plan::kRoundQuads * kWords);
      Plan::for_each_unit(round, [&](int unit, int slot) {
        HW_UNROLL
        for (int i = 0; i < kWidth<F>; ++i) {
          Word quad[kWords];
          gather<F>(quad, words + 4 * unit, words + 4 * (Plan::kUnits + unit), i);
          const unsigned channel = first_moved<F>() + i;
          send<kWords>(channel / WarpGroups,
                       channel % WarpGroups * kPitch + (rank() * Plan::kShare + slot) * kWords,
                       quad);
        }
      });
      const Word* const mine =
          end_round() + thread() / GroupThreads * kPitch + thread() % GroupThreads * kWords;
      HW_UNROLL
      for (int i = 0; i < Plan::kRoundQuads; ++i) {
        load_words<kWords>(own + (round * Plan::kRoundQuads + i) * kWords,
                           mine + i * GroupThreads * kWords);
      }
    }
    HW_UNROLL
    for (int i = 0; i < Quads * kWords; ++i) words[i] = own[i];
  }

  // Writes this thread's results, under the line's gates.
  template <LineFormat F, int Count, class Position>
  HW_INLINE void store(const float (&values)[Count], const LineView<F>& line, Position position) {
    using Plan = Exchange<F, Count / 4>;
    constexpr int kWords = kQuadWords<F>;
    constexpr int kPitch = Plan::kShare * kWords + D.kGapWords;
    const Lines& lines = line.lines();
    Word gates[2][4 * Plan::kUnits];
    HW_UNROLL
    for (int i = 0; i < F.gates; ++i)
      load_positions<F, Count / 4>(gates[i], line, position,
                                   i == 0 ? lines.gate : lines.second_gate);
    HW_UNROLL
    for (int round = 0; round < Plan::kRounds; ++round) {
      begin_round(Plan::kRoundQuads * kWords);
      HW_UNROLL
      for (int i = 0; i < Plan::kRoundQuads; ++i) {
        Word quad[kWords];
        Run<F.loaded(), 4>::pack(quad, values + 4 * (round * Plan::kRoundQuads + i));
        const unsigned slot = i * GroupThreads + thread() % GroupThreads;
        send<kWords>(slot / Plan::kShare, own_channel() * kPitch + slot % Plan::kShare * kWords,
                     quad);
      }
      const Word* const moved = end_round() + first_moved<F>() * kPitch;
      Plan::for_each_unit(round, [&](int unit, int slot) {
        Word quads[2][kWords] = {};
        HW_UNROLL
        for (int i = 0; i < kWidth<F>; ++i)
          load_words<kWords>(quads[i], moved + i * kPitch + slot * kWords);
        const int own = Plan::position_of(unit, position);
        HW_UNROLL
        for (int i = 0; i < 4 * greater(F.gates, 1); ++i) {
          const Word word = scatter<F>(quads, i % 4, gates[i / 4] + 4 * unit);
          const int offset = position(0, i % 4) - position(0, 0);
          ptx::store_if<kMovedBytes<F>>(
              line.has(own + offset), &word,
              line.address(own, offset, 1, i < 4 ? Beside{} : lines.second_output));
        }
      });
    }
  }

 private:
  static constexpr int kThreads = WarpGroups * GroupThreads;
  static constexpr int kBufferWords = D.buffer_words(WarpGroups, kThreads);

  template <LineFormat F>
  static constexpr int kWidth = F.paired ? 2 : 1;
  template <LineFormat F>
  static constexpr int kMovedBytes = kWidth<F> * scalar_bytes(F.data);
  template <LineFormat F>
  static constexpr int kQuadWords = scalar_bytes(F.loaded().data);

  // A round has a slot for each quad of a warp group, and each block moves a share of those. A unit
  // is one slot of the channels that a thread moves.
  template <LineFormat F, int Quads>
  struct Exchange {
    static constexpr int kRoundQuads = lesser(Quads & -Quads, D.words / kQuadWords<F>);
    static constexpr int kRounds = Quads / kRoundQuads;
    static constexpr unsigned kShare = kRoundQuads * GroupThreads / D.blocks;
    static constexpr int kUnits = divide_up(Quads, kWidth<F>);
    static constexpr unsigned kAbreast = kChannels / kWidth<F>;
    static constexpr unsigned kUnitSlots = kThreads / kAbreast;

    // Among the block's, of all rounds.
    static HW_INLINE unsigned slot_of(int unit) { return unit * kUnitSlots + thread() / kAbreast; }
    static HW_INLINE bool exists(int unit) {
      return Quads % kWidth<F> == 0 || slot_of(unit) < kRounds * kShare;
    }

    template <class Position>
    static HW_INLINE int position_of(int unit, Position position) {
      const unsigned slot = rank() * kShare + slot_of(unit) % kShare;
      return position(slot % GroupThreads,
                      4 * (slot_of(unit) / kShare * kRoundQuads + slot / GroupThreads));
    }

    template <class Visit>
    static HW_INLINE void for_each_unit(int round, Visit visit) {
      HW_UNROLL
      for (int i = 0; i < divide_up(kShare, kUnitSlots); ++i) {
        const int unit = round * kShare / kUnitSlots + i;
        const unsigned slot = slot_of(unit) - round * kShare;
        if (kShare >= kUnitSlots || slot < kShare) visit(unit, slot);
      }
    }
  };

  // The remainder tells the compiler the range.
  static HW_INLINE unsigned thread() { return unsigned(ptx::thread_index()) % kThreads; }
  static HW_INLINE unsigned rank() { return unsigned(ptx::block_index()) % D.blocks; }
  static HW_INLINE int own_channel() { return rank() * WarpGroups + thread() / GroupThreads; }

  template <LineFormat F>
  static HW_INLINE int first_moved() {
    return thread() * kWidth<F> % kChannels;
  }

  template <LineFormat F, int Quads, class Position>
  static HW_INLINE void load_positions(Word* words, const LineView<F>& line, Position position,
                                       const Beside& other) {
    using Plan = Exchange<F, Quads>;
    HW_UNROLL
    for (int i = 0; i < 4 * Plan::kUnits; ++i) {
      const int own = Plan::position_of(i / 4, position);
      const int offset = position(0, i % 4) - position(0, 0);
      words[i] = 0;
      ptx::load_if<kMovedBytes<F>>(Plan::exists(i / 4) && line.has(own + offset), words + i,
                                   line.address(own, offset, 1, other));
    }
  }

  // One channel's quad, from the words of four positions.
  template <LineFormat F>
  static HW_INLINE void gather(Word* quad, const Word* words, const Word* gates, int channel) {
    using Pair = ChannelPair<F>;
    HW_UNROLL
    for (int i = 0; i < kQuadWords<F>; ++i) {
      if constexpr (F.gates > 0) {
        quad[i] =
            __builtin_bit_cast(Word, Pair::get(words + i, channel) * Pair::get(gates + i, channel));
      } else if constexpr (F.data == Scalar::kFp32) {
        quad[i] = words[i];
      } else {
        quad[i] = ptx::gather_halves(words[2 * i], words[2 * i + 1], channel == 1);
      }
    }
  }

  // The word of the i-th position, from the channels' quads.
  template <LineFormat F, int Words>
  static HW_INLINE Word scatter(const Word (&quads)[2][Words], int i, const Word* gates) {
    if constexpr (F.gates > 0) {
      float values[2] = {};
      HW_UNROLL
      for (int j = 0; j < kWidth<F>; ++j)
        values[j] = __builtin_bit_cast(float, quads[j][i]) * ChannelPair<F>::get(gates + i, j);
      Word words[2];
      ChannelPair<F>::pack(words, values);
      return words[0];
    } else if constexpr (F.data == Scalar::kFp32) {
      return quads[0][i];
    } else {
      return ptx::gather_halves(quads[0][i / 2], quads[1][i / 2], i % 2 == 1);
    }
  }

  HW_INLINE Word* mbarrier() const { return ptx::shared_memory() + Start + round_ % 2 * 2; }
  HW_INLINE Word* buffer() const {
    return ptx::shared_memory() + Start + D.kMbarrierWords + round_ % 2 * kBufferWords;
  }

  // With this sync, whatever a block sends shows that it has read the round before.
  HW_INLINE void begin_round(int words) const {
    if constexpr (D.blocks > 1) {
      ptx::sync_block();
      if (thread() == 0) ptx::expect_bytes(mbarrier(), 4 * words * kThreads);
    }
  }

  template <int Words>
  HW_INLINE void send(int block, int offset, const Word* words) const {
    if constexpr (D.blocks > 1) {
      ptx::send_words<Words>(block, buffer() + offset, words, mbarrier());
    } else {
      store_words<Words>(words, buffer() + offset);
    }
  }

  HW_INLINE const Word* end_round() {
    if constexpr (D.blocks > 1) {
      ptx::await_bytes(mbarrier(), round_ / 2 % 2);
    } else {
      ptx::sync_block();
    }
    const Word* const filled = buffer();
    ++round_;
    return filled;
  }

  unsigned round_ = 0;
};

}  // namespace halfwave
