// Moves row blocks of 8 rows between planes in main memory and the layout of fragment.cuh, with no
// stop in shared memory. Samples outside the plane read as zero and are not written.
#pragma once

#include "kernels/device/epilogue.cuh"
#include "kernels/plane/view.cuh"

namespace halfwave {

// A lane's samples of one row block, in the tensor's own type.
template <PlaneSide Side>
class Samples {
  static constexpr Scalar kData = Side.data;
  static constexpr PlaneExtent kExtent = Side.extent;

 public:
  static constexpr int kRowBlocks = kExtent.rows / 8;
  static constexpr int kBlocks = kExtent.columns / 8;

  HW_INLINE void load(const PlaneView<Side>& plane, int row_block, bool wanted = true) {
    *this = {};
    move<false>(plane, row_block, wanted && plane.exists);
  }

  HW_INLINE void store(const PlaneView<Side>& plane, int row_block) {
    move<true>(plane, row_block, true);
  }

  // A channels-last tile passes through shared memory, word by word: see channels_last.cuh.
  HW_INLINE void load(InShared row_block) {
    HW_UNROLL
    for (int i = 0; i < kBlocks * kBlockWords; ++i) words_[i] = row_block.own(1)[32 * i];
  }

  HW_INLINE void store(InShared row_block) const {
    HW_UNROLL
    for (int i = 0; i < kBlocks * kBlockWords; ++i) row_block.own(1)[32 * i] = words_[i];
  }

  HW_INLINE void get(int block, float& first, float& second) const {
    if constexpr (kData == Scalar::kFp32) {
      first = __builtin_bit_cast(float, words_[2 * block]);
      second = __builtin_bit_cast(float, words_[2 * block + 1]);
    } else {
      ptx::unpack<kData>(pair(block), first, second);
    }
  }

  // From a lane's two sums of that block.
  template <class Scale>
  HW_INLINE void set(int block, const Epilogue<Scale>& epilogue, const float* sums) {
    epilogue.template store<kData, 2>(sums, [&](const auto& pair) {
      words_[kBlockWords * block] = pair.words[0];
      if constexpr (kData == Scalar::kFp32) {
        words_[2 * block + 1] = pair.words[1];
      } else if constexpr (kSingly) {
        words_[2 * block + 1] = pair.words[0] >> 16;
      }
    });
  }

  // The largest magnitude in `Count` row blocks.
  template <int Count>
  static HW_INLINE float peak(const Samples (&row_blocks)[Count]) {
    float largest = 0;
    Word pairs = 0;
    HW_UNROLL
    for (int i = 0; i < Count * kBlocks; ++i) {
      if constexpr (kData == Scalar::kFp32) {
        float first, second;
        row_blocks[i / kBlocks].get(i % kBlocks, first, second);
        largest = ptx::max_magnitude(ptx::max_magnitude(largest, first), second);
      } else {
        pairs = ptx::max_magnitudes<kData>(pairs, row_blocks[i / kBlocks].pair(i % kBlocks));
      }
    }
    if constexpr (kData == Scalar::kFp32) return largest;
    float first, second;
    ptx::unpack<kData>(pairs, first, second);
    return ptx::max_magnitude(ptx::magnitude(first), second);
  }

  // Of the samples that the tile owns.
  HW_INLINE float sum(int row_block) const {
    const float total = sum_from<0>();
    return AxisView<Side.down>::owns(8 * row_block + lane() / 4) ? total : 0;
  }

  template <Scalar Operand>
  HW_INLINE FragmentB<Operand, kExtent.columns> scaled(float scale) const {
    FragmentB<Operand, kExtent.columns> row_block;
    HW_UNROLL
    for (int block = 0; block < kBlocks; ++block) {
      float first, second;
      get(block, first, second);
      row_block.set(block, first * scale, second * scale);
    }
    return row_block;
  }

 private:
  static constexpr int kBytes = scalar_bytes(kData);
  // Samples that are moved one at a time keep a word each, so that nothing waits on a load until
  // its value is used.
  static constexpr bool kSingly = kExtent.vector == 1;
  static constexpr int kBlockWords = kSingly || kBytes == 4 ? 2 : 1;

  HW_INLINE Word pair(int block) const {
    if constexpr (kSingly) return words_[2 * block] | words_[2 * block + 1] << 16;
    return words_[block];
  }

  template <int Block>
  HW_INLINE float sum_from() const {
    constexpr int kRun = kExtent.run_length(Block);
    float total = -0.F;
    if constexpr (Block + kRun < kBlocks) total = sum_from<Block + kRun>();
    HW_UNROLL
    for (int i = 0; i < 2 * kRun; ++i) {
      float values[2];
      get(Block + i / 2, values[0], values[1]);
      if (AxisView<Side.across>::owns(8 * Block + 2 * kRun * (lane() % 4) + i)) {
        total += values[i % 2];
      }
    }
    return total;
  }

  template <bool Store, int Block = 0>
  HW_INLINE void move(const PlaneView<Side>& plane, int row_block, bool wanted) {
    constexpr int kRun = kExtent.run_length(Block);
    constexpr bool kLast = Block + kRun == kBlocks;
    constexpr int kMoveBytes = kSingly ? kBytes : 2 * kRun * kBytes;
    const int own_column = 2 * kRun * (lane() % 4);
    wanted = wanted && (Block > 0 ||
                        plane.down.holds(8 * row_block + lane() / 4, row_block + 1 >= kRowBlocks));
    HW_UNROLL
    for (int i = 0; i < (kSingly ? 2 : 1); ++i) {
      const bool inside = wanted && plane.across.holds(8 * Block + own_column + i, kLast);
      Word* const words = words_ + Block * kBlockWords + i;
      char* const address = plane.address(lane() / 4, own_column, 8 * row_block, 8 * Block + i);
      if constexpr (Store) {
        ptx::store_if<kMoveBytes>(inside, words, address);
      } else {
        ptx::load_if<kMoveBytes>(inside, words, address);
      }
    }
    if constexpr (!kLast) move<Store, Block + kRun>(plane, row_block, wanted);
  }

  Word words_[kBlocks * kBlockWords] = {};
};

}  // namespace halfwave
