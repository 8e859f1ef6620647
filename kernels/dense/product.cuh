// A complex matrix product at each frequency.
//
// A complex number is one word, so a real mma over 16 halves sums 8 complex terms. The right matrix
// is mma's A, with (re, -im) in its upper rows and (im, re) in its lower ones, which so get the
// real and the imaginary parts of the sums. Terms and channels may come in any order, and the order
// chosen lets every operand be read as whole vectors, whichever way its matrix lies.
#pragma once

#include "kernels/dense/planes.cuh"
#include "kernels/dense/spectra.cuh"

namespace halfwave {

template <ProductShape S>
class DenseProduct {
 public:
  HW_INLINE explicit DenseProduct(const ProductArguments& arguments) : arguments_(arguments) {
    int index = ptx::block_index();
    first_quad_ = S.quads() * arguments.tiles_across.split(index);
    tap_ = index % kResultTaps;
    index /= kResultTaps;
    first_row_ = S.rows() * arguments.tiles_down.split(index);
    slice_ = S.over_rows() ? arguments.slices.split(index) : 0;
    frequency_ =
        S.kFrequencies * arguments.runs.split(index) + ptx::thread_index() % S.kFrequencies;
    group_ = index;
  }

  HW_INLINE void run() {
    const int steps_a_tap =
        divide_up(S.over_rows() ? left_.rows : right_.rows / S.depth.taps, S.kStepTerms);
    const int steps = S.over_rows() ? divide_up(steps_a_tap, arguments_.slices.value)
                                    : steps_a_tap * S.depth.taps;
    int step = slice_ * steps;
    int tap = tap_;
    int requested = 0;
    const LeftFetcher left(*this, left_, left_tile(0, 0));
    const RightFetcher right(*this, right_, right_tile(0, 0));
    const auto request = [&](int stage) {
      if (requested++ < steps)
        fetch(left, right, stage, S.kStepTerms * step, S.depth.taps == 1 ? 0 : tap);
      ptx::end_copy_group();
      if (++step == steps_a_tap && !S.over_rows()) step = 0, ++tap;
    };
    HW_UNROLL
    for (int stage = 0; stage < S.stages() - 1; ++stage) request(stage);
    int stage = 0;
    HW_ROLLED
    for (int done = 0; done < steps; ++done) {
      ptx::finish_copy_groups<S.stages() - 2>();
      ptx::sync_block();
      request(stage == 0 ? S.stages() - 1 : stage - 1);
      multiply(stage);
      stage = stage + 1 == S.stages() ? 0 : stage + 1;
    }
    ptx::sync_block();
    put_sums();
    ptx::sync_block();
    store();
  }

 private:
  static constexpr Scalar kOperand = S.operand;
  static constexpr int kParts = S.parts();
  static constexpr int kResultTaps = S.over_rows() ? S.depth.taps : 1;
  static constexpr int kLeftQuads = S.over_rows() ? S.rows() / kQuad : S.kStepTerms / kQuad;

  // A Complex4 of a tile in shared memory. Each 128 bytes of main memory stay together, or the
  // copies would ask L2 for every sector on its own. Within them, vectors are swapped about so
  // that what eight lanes read falls in different banks: four rows that are `Apart`, or else two
  // neighbours.
  template <int Quads, int Apart>
  HW_INLINE static int place(unsigned row, unsigned quad, unsigned frequency) {
    const int quarter = Apart == 1 ? row % 2 : row / Apart % 4;
    const int swap = quarter % 2 + quarter / 2 * 4;
    return 4 * ((row * Quads + quad) * S.kFrequencies + frequency ^ swap);
  }

  HW_INLINE static Word* left_tile(int stage, int part) {
    return ptx::shared_memory() + 4 * (stage * S.stage_elements() + part * S.left_elements());
  }

  HW_INLINE static Word* right_tile(int stage, int part) {
    return left_tile(stage, kParts) + 4 * part * S.right_elements();
  }

  HW_INLINE static Word* result_tile(int part) {
    return ptx::shared_memory() + 4 * part * S.result_elements();
  }

  // The vectors of a tile that this thread moves, in the order of main memory. They share a quad.
  template <int Rows, int Quads>
  struct OwnElements {
    static constexpr int kRowsAtOnce = S.threads() / S.kFrequencies / Quads;
    static constexpr int kCount = divide_up(Rows, kRowsAtOnce);

    HW_INLINE static int frequency() { return unsigned(ptx::thread_index()) % S.kFrequencies; }
    HW_INLINE static int quad() { return unsigned(ptx::thread_index()) / S.kFrequencies % Quads; }
    HW_INLINE static int row(int i) {
      return unsigned(ptx::thread_index()) / S.kFrequencies / Quads + i * kRowsAtOnce;
    }
    HW_INLINE static bool exists(int i) { return Rows % kRowsAtOnce == 0 || row(i) < Rows; }
  };

  // Copies tiles of one matrix. All that it can is worked out once.
  template <int Rows, int Quads, int Apart, bool ReadOnce>
  class Fetcher {
   public:
    HW_INLINE Fetcher(const DenseProduct& product, const Spectra& spectra, Word* tile)
        : spectra_(spectra),
          elements_(spectra, product.frequency_, product.group_ * spectra.rows * spectra.quads) {
      HW_UNROLL
      for (int i = 0; i < Own::kCount; ++i) {
        places_[i] = ptx::opaque_shared(
            tile + place<Quads, Apart>(Own::row(i), Own::quad(), Own::frequency()));
      }
    }

    // `row_of` gives the matrix's row for one of the tile's.
    template <class RowOf>
    HW_INLINE void fetch(int stage, int first_quad, RowOf row_of) const {
      const int quad = first_quad + Own::quad();
      HW_UNROLL
      for (int i = 0; i < Own::kCount * kParts; ++i) {
        if (!Own::exists(i / kParts)) break;
        const unsigned row = row_of(Own::row(i / kParts));
        ptx::start_copy_or_clear<ReadOnce>(
            row < spectra_.rows && quad < spectra_.quads,
            places_[i / kParts] +
                4 * (stage * S.stage_elements() + i % kParts * Rows * Quads * S.kFrequencies),
            elements_.at(0, row * spectra_.quads + quad, i % kParts));
      }
    }

   private:
    using Own = OwnElements<Rows, Quads>;

    const Spectra& spectra_;
    SpectrumAddresses<kProductRun, kParts> elements_;
    Word* places_[Own::kCount];
  };

  using LeftFetcher = Fetcher<S.over_rows() ? S.kStepTerms : S.rows(), kLeftQuads,
                              S.over_rows() ? 4 : 1, S.reads_left_once>;
  using RightFetcher = Fetcher<S.kStepTerms, S.quads(), 4, false>;

  HW_INLINE void fetch(const LeftFetcher& left, const RightFetcher& right, int stage,
                       int first_term, int tap) const {
    left.fetch(stage, (S.over_rows() ? first_row_ : first_term) >> 2, [&](int row) {
      if constexpr (S.over_rows()) {
        // A row with no partner must not bring its NaN to this tap.
        return S.depth.input_row(first_term + row, tap) >= 0 ? first_term + row : -1;
      } else {
        return S.product == Product::kOutput ? S.depth.input_row(first_row_ + row, tap)
                                             : S.depth.output_row(first_row_ + row, tap);
      }
    });
    right.fetch(stage, first_quad_, [&](int row) {
      const int term = first_term + row;
      return S.over_rows() ? S.depth.input_row(term, tap) : term * S.depth.taps + tap;
    });
  }

  template <class Tile>
  HW_INLINE Complex4<kOperand> read(Tile tile, int stage, int element) const {
    Complex4<kOperand> words;
    HW_UNROLL
    for (int part = 0; part < kParts; ++part)
      load_words<4>(words.part[part], tile(stage, part) + element);
    return words;
  }

  // Lane 4g + t has the terms 4t to 4t + 3, of quad g on the right, and of row g of each row block.
  HW_INLINE void multiply(int stage) {
    const int g = lane() / 4;
    const int t = lane() % 4;
    Complex4<kOperand> right[4];
    FragmentB<kOperand, 32> row_blocks[S.warp_row_blocks];
    HW_UNROLL
    for (int term = 0; term < 4; ++term)
      right[term] = read(right_tile, stage,
                         place<S.quads(), 4>(4 * t + term, warp_quad_ + g, warp_frequency_));
    HW_UNROLL
    for (int i = 0; i < S.warp_row_blocks; ++i) {
      if constexpr (S.over_rows()) {
        const Complex4<kOperand> element = read(
            left_tile, stage,
            place<kLeftQuads, 4>(4 * t + i % 4, warp_row_ / 4 + i / 4 * 8 + g, warp_frequency_));
        HW_UNROLL
        for (int w = 0; w < kParts * 4; ++w)
          row_blocks[i / 4 * 4 + w % 4].part[w / 4][i % 4] = element.part[w / 4][w % 4];
      } else {
        row_blocks[i] =
            read(left_tile, stage, place<kLeftQuads, 1>(warp_row_ + 8 * i + g, t, warp_frequency_));
      }
    }
    HW_UNROLL
    for (int channel = 0; channel < S.channels; ++channel) {
      FragmentA<kOperand, 32> warp_tile;
      HW_UNROLL
      for (int w = 0; w < kParts * 4; ++w) {
        const Word number = right[w % 4].part[w / 4][channel];
        warp_tile.part[w / 4][w % 4 * 2] = number ^ 0x80000000U;
        warp_tile.part[w / 4][w % 4 * 2 + 1] = number << 16 | number >> 16;
      }
      if constexpr (S.sums_outside) {
        for_each_product<S.warp_row_blocks, lesser(S.warp_row_blocks, 4)>(
            [&](int) { return warp_tile; }, [&](int row_block) { return row_blocks[row_block]; },
            [&](int row_block, const Accumulator& terms) {
              HW_UNROLL
              for (int i = 0; i < 4; ++i) sums_[row_block][channel].at[i] += terms.at[i];
            });
      } else {
        HW_UNROLL
        for (int i = 0; i < 2 * S.warp_row_blocks; ++i) {
          const int half = i / S.warp_row_blocks;
          ptx::mma<kOperand, 16>(sums_[i % S.warp_row_blocks][channel].at,
                                 warp_tile.part[0] + 4 * half,
                                 row_blocks[i % S.warp_row_blocks].part[0] + 2 * half);
        }
      }
    }
  }

  static constexpr int kResultApart = S.over_rows() ? 8 : 2;

  // A sector has both frequencies, so the warps meet in shared memory.
  HW_INLINE void put_sums() const {
    HW_UNROLL
    for (int i = 0; i < 2 * S.warp_row_blocks; ++i) {
      const int row_block = i / 2;
      const int slot = 2 * (lane() % 4) + i % 2;
      const int row =
          S.over_rows() ? row_block / 4 * 32 + 4 * slot + row_block % 4 : 8 * row_block + slot;
      Complex4<S.over_rows() ? Scalar::kSplit : kOperand> element;
      HW_UNROLL
      for (int channel = 0; channel < kQuad; ++channel) {
        const float real = sums_[row_block][channel].at[i % 2];
        const float imaginary = sums_[row_block][channel].at[i % 2 + 2];
        if constexpr (S.over_rows()) {
          element.part[0][channel] = __builtin_bit_cast(Word, real);
          element.part[1][channel] = __builtin_bit_cast(Word, imaginary);
        } else {
          element.set(channel, real * product_factor(), imaginary * product_factor());
        }
      }
      const int at =
          place<S.quads(), kResultApart>(warp_row_ + row, warp_quad_ + lane() / 4, warp_frequency_);
      HW_UNROLL
      for (int part = 0; part < S.result_parts(); ++part)
        store_words<4>(element.part[part], result_tile(part) + at);
    }
  }

  HW_INLINE void store() const {
    const int slice_lines = S.over_rows() ? result_.lines / arguments_.slices.value : 0;
    const SpectrumAddresses<kProductRun, S.result_parts()> elements(
        result_, frequency_, slice_ * slice_lines + group_ * result_.rows * result_.quads);
    using Own = OwnElements<S.rows(), S.quads()>;
    HW_UNROLL
    for (int i = 0; i < Own::kCount; ++i) {
      if (!Own::exists(i)) break;
      const int row = (first_row_ + Own::row(i)) * kResultTaps + tap_;
      const int quad = first_quad_ + Own::quad();
      const bool wanted = row < result_.rows && quad < result_.quads;
      HW_UNROLL
      for (int part = 0; part < S.result_parts(); ++part) {
        Word words[4];
        load_words<4>(words, result_tile(part) + place<S.quads(), kResultApart>(
                                                     Own::row(i), Own::quad(), Own::frequency()));
        char* const address = elements.at(0, row * result_.quads + quad, part);
        if (S.over_rows() && arguments_.accumulate && wanted) {
          Values<Scalar::kFp32, kQuad> earlier;
          load_words<4>(earlier.words, address);
          HW_UNROLL
          for (int w = 0; w < 4; ++w)
            words[w] =
                __builtin_bit_cast(Word, __builtin_bit_cast(float, words[w]) + earlier.get(w));
        }
        ptx::store_if<16>(wanted, words, address);
      }
    }
  }

  const ProductArguments& arguments_;
  const Spectra& left_ = arguments_.left;
  const Spectra& right_ = arguments_.right;
  const Spectra& result_ = arguments_.result;
  int first_quad_;
  int first_row_;
  int tap_;
  int slice_;
  int frequency_;  // That this thread moves.
  int group_;
  int warp_frequency_ = ptx::thread_index() / 32 % S.kFrequencies;
  int warp_quad_ = ptx::thread_index() / 32 / S.kFrequencies % S.warps_across * S.kWarpQuads;
  int warp_row_ =
      ptx::thread_index() / 32 / S.kFrequencies / S.warps_across * 8 * S.warp_row_blocks;
  Accumulator sums_[S.warp_row_blocks][kQuad];
};

}  // namespace halfwave
