// Keeps a warp group supplied with planes, and takes its results to main memory. There is a loader
// for each layout, with one interface, so the kernel's loop knows of neither:
//
//   readers                         hold the current plane of each operand
//   start, await(planes, ends)      ask for the first plane, and wait for it
//   reach<Stage>(planes)            the step has come so far: moves whatever is due there
//   store(samples, row_block, ...)  takes eight rows of the result
//   finish(planes, ends)            sends what is left
#pragma once

#include "kernels/plane/reader.cuh"

namespace halfwave {

// How far a step has come. The FFT's are a quarter of its work apart.
enum Stage : unsigned char {
  kScaled,
  kFftBegun,
  kFftAcrossDone,
  kFftDownHalfDone,
  kFftDone,
  kIfftDownDone,
  kLastRowsToStore,
  kStored,
};

// With channels last, a sequence's first source and last result move in one chunk.
template <PlaneShape S>
using SequenceEnds = ChannelsLastTraffic<S, 1>;

template <PlaneShape S, bool ChannelsLast = S.source.channels_last>
class Loader;

// Rows go straight between main memory and registers. While one plane is transformed, the next is
// on its way into registers, and the one after it into L2.
template <PlaneShape S>
class Loader<S, false> {
 public:
  HW_INLINE Loader(const PlaneWarpGroup<S>& warp_group, int /*channels*/)
      : readers(warp_group), warp_group_(warp_group) {}

  HW_INLINE void start(const Sequence<S>& planes, SequenceEnds<S>& /*ends*/) {
    fetch(planes, 0);
    HW_UNROLL
    for (int ahead = 1; ahead <= kPlanesAhead; ++ahead) prefetch(planes, ahead);
  }

  HW_INLINE void await(const Sequence<S>& /*planes*/, SequenceEnds<S>& /*ends*/) {
    if constexpr (S.group_warps() > 1) readers.measure();
    warp_group_.sync();
  }

  HW_INLINE void finish(const Sequence<S>& /*planes*/, SequenceEnds<S>& /*ends*/) {}

  template <Stage Reached>
  HW_INLINE void reach(const Sequence<S>& planes) {
    if constexpr (Reached == kFetchStage) fetch(planes, 1);
    if constexpr (Reached == kIfftDownDone) prefetch(planes, kPlanesAhead + 1);
  }

  HW_INLINE void store(Samples<S.result>& samples, int row_block, const PlaneView<S.result>& result,
                       const Sequence<S>& planes) {
    samples.store(result, row_block);
    if (row_block == 2 * kRowTiles - 3) reach<kLastRowsToStore>(planes);
  }

  PlaneReaders<S> readers;

 private:
  // A small plane takes less time than a trip to main memory.
  static constexpr int kPlanesAhead = S.source.extent.rows * S.source.extent.columns > 1024 ? 1 : 2;
  static constexpr int kRowTiles = divide_up(S.result.extent.rows, 16);

  // The first at which there are registers for the next plane. A warp on its own has the whole
  // spectrum in them, and after that a tall result.
  static constexpr Stage fetch_stage() {
    if (!S.fetches_late()) return kScaled;
    if (S.group_warps() > 1) return kFftDone;
    return !S.is_volume() && S.pass.result && kRowTiles >= 4 ? kLastRowsToStore : kIfftDownDone;
  }
  static constexpr Stage kFetchStage = fetch_stage();

  HW_INLINE void fetch(const Sequence<S>& planes, int ahead) {
    readers.source.fetch(planes.source.at(planes.ahead(ahead)));
    if constexpr (S.pass.grad_taps) readers.input.fetch(planes.input.at(planes.ahead(ahead)));
  }

  HW_INLINE void prefetch(const Sequence<S>& planes, int ahead) const {
    readers.source.prefetch(planes.source.at(planes.ahead(ahead)));
    if constexpr (S.pass.grad_taps) readers.input.prefetch(planes.input.at(planes.ahead(ahead)));
  }

  const PlaneWarpGroup<S> warp_group_;
};

// A worker's warps move the pixels of all its channels together, through shared memory. In the
// course of each FFT they send the last result and bring the next source, a chunk at a time.
template <PlaneShape S>
class Loader<S, true> {
 public:
  // The tensor has `channels` from the worker's first on.
  HW_INLINE Loader(const PlaneWarpGroup<S>& warp_group, int channels)
      : readers(warp_group), warp_group_(warp_group), traffic_(warp_group, channels) {}

  HW_INLINE void start(const Sequence<S>& planes, SequenceEnds<S>& ends) {
    ends.fetch(planes, planes.place);
  }

  HW_INLINE void await(const Sequence<S>& planes, SequenceEnds<S>& ends) {
    ends.deposit();
    traffic_.fetch(planes, planes.ahead(1));
    collect();
    if constexpr (S.group_warps() > 1) readers.measure();
    warp_group_.sync_worker();
    unsent_ = planes.end;
  }

  HW_INLINE void finish(const Sequence<S>& planes, SequenceEnds<S>& ends) {
    ends.send(planes, unsent_);
  }

  template <Stage Reached>
  HW_INLINE void reach(const Sequence<S>& planes) {
    if constexpr (Reached >= kFftBegun && Reached <= kFftDone)
      move_chunk(planes, Reached - kFftBegun);
    if constexpr (Reached == kIfftDownDone) collect();
    if constexpr (Reached == kStored) {
      warp_group_.sync_worker();
      unsent_ = planes.place;
    }
  }

  HW_INLINE void store(Samples<S.result>& samples, int row_block, const PlaneView<S.result>& result,
                       const Sequence<S>& /*planes*/) {
    if constexpr (S.result.channels_last) {
      samples.store(
          staged_row_block<S.result, S.source_grid()>(memory() + kMemory.staged_source, row_block));
    } else {
      samples.store(result, row_block);
    }
  }

  PlaneReaders<S> readers;

 private:
  static constexpr PlaneMemory kMemory{S};
  static constexpr int kChunks = S.channels_last_chunks();

  HW_INLINE Word* memory() const { return own_memory(warp_group_); }

  HW_INLINE void move_chunk(const Sequence<S>& planes, int quarter) {
    if (quarter * kChunks % 4 != 0) return;
    const int chunk = quarter * kChunks / 4;
    traffic_.send(planes, unsent_, chunk);
    traffic_.deposit(chunk);
    traffic_.fetch(planes, planes.ahead(chunk + 1 < kChunks ? 1 : 2), (chunk + 1) % kChunks);
  }

  HW_INLINE void collect() {
    warp_group_.sync_worker();
    readers.source.template collect<S.source_grid()>(memory() + kMemory.staged_source);
    if constexpr (S.pass.grad_taps)
      readers.input.template collect<S.input_grid()>(memory() + kMemory.staged_input);
  }

  const PlaneWarpGroup<S> warp_group_;
  int unsent_ = 0;  // The place of the result that waits in shared memory.
  ChannelsLastTraffic<S, kChunks> traffic_;
};

}  // namespace halfwave
