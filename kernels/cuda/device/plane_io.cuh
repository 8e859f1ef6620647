// Moves bands of 8 rows between planes in main memory and the layout of tile.cuh, with no stop in
// shared memory. Samples outside the plane read as zero and are not written.
#pragma once

#include "kernels/cuda/device/tile.cuh"

namespace halfwave {

template <Scalar Data>
HW_INLINE float load_scalar(const void* values, long long index) {
  if constexpr (Data == Scalar::kFp32) {
    return static_cast<const float*>(values)[index];
  } else {
    float value, unused;
    ptx::unpack<Data>(static_cast<const unsigned short*>(values)[index], value, unused);
    return value;
  }
}

template <Scalar Data>
HW_INLINE void store_scalar(void* values, long long index, float value) {
  if constexpr (Data == Scalar::kFp32) {
    static_cast<float*>(values)[index] = value;
  } else {
    static_cast<unsigned short*>(values)[index] = ptx::pack<Data>(value, 0);
  }
}

// One plane of a batch, and the way to the next.
template <Scalar Data>
struct PlaneView {
  static constexpr long long kBytes = scalar_bytes(Data);

  HW_INLINE PlaneView(const PlaneBatch& planes, int item, int channel, int item_step = 0)
      : start(static_cast<char*>(planes.data) +
              (item * planes.item_stride + channel * planes.channel_stride) * kBytes),
        step(item_step * planes.item_stride * kBytes),
        row_bytes(planes.row_stride * scalar_bytes(Data)),
        rows(planes.rows),
        columns(planes.columns) {}

  HW_INLINE void advance() { start += step; }

  char* start;
  long long step;
  unsigned row_bytes;
  int rows;
  int columns;
};

// A lane's samples of one band, in the tensor's own type.
template <Scalar Data, PlaneExtent Extent>
class Samples {
 public:
  static constexpr int kBands = Extent.rows / 8;
  static constexpr int kBlocks = Extent.columns / 8;

  HW_INLINE void load(const PlaneView<Data>& plane, int band, bool wanted = true) {
    *this = {};
    move<false>(plane, band, wanted);
  }

  HW_INLINE void store(const PlaneView<Data>& plane, int band) { move<true>(plane, band, true); }

  HW_INLINE void get(int block, float& first, float& second) const {
    if constexpr (Data == Scalar::kFp32) {
      first = __builtin_bit_cast(float, words_[2 * block]);
      second = __builtin_bit_cast(float, words_[2 * block + 1]);
    } else {
      ptx::unpack<Data>(pair(block), first, second);
    }
  }

  HW_INLINE void set(int block, float first, float second) {
    if constexpr (Data == Scalar::kFp32) {
      words_[2 * block] = __builtin_bit_cast(Word, first);
      words_[2 * block + 1] = __builtin_bit_cast(Word, second);
    } else {
      const Word packed = ptx::pack<Data>(first, second);
      words_[kBlockWords * block] = packed;
      if constexpr (kSingly) words_[2 * block + 1] = packed >> 16;
    }
  }

  // The largest magnitude in `Count` bands.
  template <int Count>
  static HW_INLINE float peak(const Samples (&bands)[Count]) {
    float largest = 0;
    Word pairs = 0;
    HW_UNROLL
    for (int i = 0; i < Count * kBlocks; ++i) {
      if constexpr (Data == Scalar::kFp32) {
        float first, second;
        bands[i / kBlocks].get(i % kBlocks, first, second);
        largest = ptx::max_magnitude(ptx::max_magnitude(largest, first), second);
      } else {
        pairs = ptx::max_magnitudes<Data>(pairs, bands[i / kBlocks].pair(i % kBlocks));
      }
    }
    if constexpr (Data == Scalar::kFp32) return largest;
    float first, second;
    ptx::unpack<Data>(pairs, first, second);
    return ptx::max_magnitude(ptx::magnitude(first), second);
  }

  HW_INLINE float sum() const {
    float total = 0;
    HW_UNROLL
    for (int block = 0; block < kBlocks; ++block) {
      float first, second;
      get(block, first, second);
      total += first + second;
    }
    return total;
  }

  template <Scalar Operand>
  HW_INLINE Band<Operand, Extent.columns> scaled(float scale) const {
    Band<Operand, Extent.columns> band;
    HW_UNROLL
    for (int block = 0; block < kBlocks; ++block) {
      float first, second;
      get(block, first, second);
      band.set(block, first * scale, second * scale);
    }
    return band;
  }

 private:
  static constexpr int kBytes = scalar_bytes(Data);
  // Samples that are moved one at a time keep a word each, so that nothing waits on a load until
  // its value is used.
  static constexpr bool kSingly = Extent.vector == 1;
  static constexpr int kBlockWords = kSingly || kBytes == 4 ? 2 : 1;

  HW_INLINE Word pair(int block) const {
    if constexpr (kSingly) return words_[2 * block] | words_[2 * block + 1] << 16;
    return words_[block];
  }

  template <bool Store>
  HW_INLINE void move(const PlaneView<Data>& plane, int band, bool wanted) {
    move_runs<Store>(plane, band,
                     wanted && (band + 1 < kBands || 8 * band + lane() / 4 < plane.rows));
  }

  template <bool Store, int Block = 0>
  HW_INLINE void move_runs(const PlaneView<Data>& plane, int band, bool wanted) {
    constexpr int kRun = Extent.run_length(Block);
    constexpr bool kLast = Block + kRun == kBlocks;  // Only this run can reach past the plane.
    constexpr int kMoveBytes = kSingly ? kBytes : 2 * kRun * kBytes;
    const int own_column = 2 * kRun * (lane() % 4);
    // Runs of one length differ by a constant, which costs no instruction.
    char* const own =
        ptx::opaque(plane.start + (lane() / 4 * plane.row_bytes + own_column * kBytes)) +
        8ULL * band * plane.row_bytes;
    HW_UNROLL
    for (int i = 0; i < (kSingly ? 2 : 1); ++i) {
      const bool inside = wanted && (!kLast || 8 * Block + own_column + i < plane.columns);
      Word* const words = words_ + Block * kBlockWords + i;
      if constexpr (Store) {
        ptx::store_if<kMoveBytes>(inside, words, own + (8 * Block + i) * kBytes);
      } else {
        ptx::load_if<kMoveBytes>(inside, words, own + (8 * Block + i) * kBytes);
      }
    }
    if constexpr (!kLast) move_runs<Store, Block + kRun>(plane, band, wanted);
  }

  Word words_[kBlocks * kBlockWords] = {};
};

}  // namespace halfwave
