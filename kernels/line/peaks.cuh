// Finds the peak of each segment of each line: a scale must be known before the first rounding.
#pragma once

#include "kernels/device/warp_group.cuh"
#include "kernels/line/io.cuh"

namespace halfwave {

template <LinePeaksShape S>
class LinePeaks {
 public:
  HW_INLINE explicit LinePeaks(const LineArguments& arguments) : arguments_(arguments) {}

  HW_INLINE void run() const {
    if constexpr (S.line.channels_last) {
      measure_channels();
    } else {
      measure_line();
    }
  }

 private:
  static constexpr int kWarps = S.threads() / 32;

  HW_INLINE void measure_line() const {
    using Samples = LineSamples<S.line, 32, 32, 4>;
    constexpr int kStep = 32 * 32;
    const LineView<S.line> line = line_of(0);
    float peak = 0;
    HW_ROLLED
    for (int first = (segment_ * kWarps + warp_group_.warp()) * kStep;
         first < arguments_.source.end; first += arguments_.segments * kWarps * kStep) {
      Word words[Samples::kWords] = {};
      Samples::load(words, line, first);
      peak = Samples::peak(words, peak);
    }
    const Word own = warp_group_.start_max(0, peak);
    warp_group_.sync();
    const Word largest = warp_group_.finish_max(0, own);
    if (ptx::thread_index() == 0) store(0, largest);
  }

  // Neighbouring lanes take neighbouring channels.
  HW_INLINE void measure_channels() const {
    using Pair = ChannelPair<S.line>;
    constexpr int kWidth = S.line.paired ? 2 : 1;
    constexpr int kAbreast = S.channels() / kWidth;
    constexpr int kStep = S.threads() / kAbreast;
    constexpr int kLoads = 16;
    const int channel = ptx::thread_index() % kAbreast * kWidth;
    const int own = ptx::thread_index() / kAbreast;
    const LineView<S.line> line = line_of(channel);
    float peaks[kWidth] = {};
    HW_ROLLED
    for (int first = segment_ * kLoads * kStep + own; first < arguments_.source.end;
         first += arguments_.segments * kLoads * kStep) {
      Word words[1 + S.line.gates][kLoads] = {};
      HW_UNROLL
      for (int i = 0; i < (1 + S.line.gates) * kLoads; ++i) {
        const int offset = i % kLoads * kStep;
        ptx::load_if<kWidth * Pair::kBytes>(
            line.has(first + offset), words[i / kLoads] + i % kLoads,
            line.address(first, offset, 1, i < kLoads ? Beside{} : line.lines().gate));
      }
      HW_UNROLL
      for (int i = 0; i < kLoads * kWidth; ++i) {
        float value = Pair::get(words[0] + i / kWidth, i % kWidth);
        if constexpr (S.line.gates > 0) value *= Pair::get(words[1] + i / kWidth, i % kWidth);
        peaks[i % kWidth] = ptx::max_magnitude(peaks[i % kWidth], value);
      }
    }
    Word* const maxima = ptx::shared_memory();
    HW_UNROLL
    for (int i = 0; i < kWidth; ++i)
      maxima[(channel + i) * kStep + own] = __builtin_bit_cast(Word, peaks[i]);
    ptx::sync_block();
    for (int i = warp_group_.warp(); i < S.channels(); i += kWarps) {
      Word largest = 0;
      for (int at = lane(); at < kStep; at += 32)
        largest = greater(largest, maxima[i * kStep + at]);
      largest = ptx::warp_max(largest);
      if (lane() == 0) store(i, largest);
    }
  }

  // Of the block's channels.
  HW_INLINE LineView<S.line> line_of(int channel) const {
    channel += first_channel_;
    return {arguments_, arguments_.source, {item_, channel, 0}, 0, channel < arguments_.channels};
  }

  HW_INLINE void store(int channel, Word peak) const {
    channel += first_channel_;
    if (channel < arguments_.channels)
      arguments_.peaks[(item_ * arguments_.channels + channel) * arguments_.segments + segment_] =
          peak;
  }

  const LineArguments& arguments_;
  const WarpGroup<kWarps, 1> warp_group_;
  // Blocks that run together read neighbouring memory, and the last read what the pass reads first.
  const int groups_ = divide_up(arguments_.channels, S.channels());
  const int index_ = S.line.channels_last
                         ? arguments_.items * groups_ * arguments_.segments - 1 - ptx::block_index()
                         : ptx::block_index();
  const int item_ = S.line.channels_last ? index_ / (groups_ * arguments_.segments)
                                         : index_ / arguments_.segments % arguments_.items;
  const int segment_ = (S.line.channels_last ? index_ / groups_ : index_) % arguments_.segments;
  const int first_channel_ = S.line.channels_last ? index_ % groups_ * S.channels()
                                                  : index_ / arguments_.segments / arguments_.items;
};

}  // namespace halfwave
