// What the dense kernels' host and device code agree on. Compiled for both.
#pragma once

#include "kernels/core/direct_sum.h"
#include "kernels/core/levels.h"

namespace halfwave {

// Channels go in quads: at one frequency, a quad's four complex numbers fill a Complex4 of 16
// bytes.
inline constexpr int kQuad = 4;
// So many neighbouring frequencies lie side by side, so that every access takes whole sectors.
// Spectra that no matrix product reads have whole lines of the cache.
inline constexpr int kProductRun = 2;
inline constexpr int kLongRun = 8;
// A filter is scaled to an L1 norm under 2^this, which then bounds its spectrum.
inline constexpr int kFilterBits = 15;

// A matrix of rows x quads for each group and frequency. A line is one quad of one row of one
// group, and the Complex4 vectors lie as [frequency / run][part][line][frequency % run].
struct Spectra {
  void* elements = nullptr;
  int lines = 0;
  int rows = 0;
  int quads = 0;
};

// A tensor as planes. In a filter the items are the channels that are summed or, in its gradient,
// the output channels.
struct DensePlanes {
  void* data = nullptr;
  long long item_stride = 0;
  long long group_stride = 0;
  int channel_stride = 0;
  int strides[3] = {};  // Depth, rows and columns. A line has only columns.
  int sizes[3] = {1, 1, 1};
  AxisCut cuts[3];
  Divisor tiles[3] = {Divisor(), Divisor(), Divisor()};
  Divisor phases[3] = {Divisor(), Divisor(), Divisor()};
  Divisor planes{};  // In one channel of a tile.
  int channels = 0;
  int first_tile = 0;  // Counted through all the items.
};

// A plane's true values are its scaled ones times 2^(by_item + by_channel). Either may be null.
struct DenseExponents {
  const int* by_item = nullptr;     // [item][group]
  const int* by_channel = nullptr;  // [group][channel]
  int item_stride = 0;
  int group_stride = 0;
};

using Checksum = unsigned long long;

// Of frozen filters, for each channel that is made. Both are null for others. Measuring finds the
// spectra that are stale, the FFT runs only if there are some, and the inverse FFT, which follows,
// notes that they are whole. So calls on several streams may share them.
struct FilterChecksums {
  Checksum* of_spectra = nullptr;  // Kept with them; 0 where they are stale.
  Checksum* of_changed = nullptr;  // The call's own; 0 where the spectra still hold.
};

// The grid that transforms frozen filters, and all that it has to do.
inline constexpr int kRefreshBlocks = 256;
struct Refresh {
  int filters = 0;
  int blocks = 0;
};

enum class DenseStep : unsigned char {
  kFft,
  kFftFilter,
  kIfft,
  kIfftProducts,  // With few channels to sum, the products never reach memory.
  kIfftFilter,    // From sums in fp32.
};

// A block takes `quads` quads of planes between a tensor and its spectra. A line is folded into a
// plane whose rows are as long as the columns' FFT.
struct DenseShape {
  DenseStep step = DenseStep::kFft;
  Scalar operand = Scalar::kFp16;
  Scalar data = Scalar::kBf16;
  int run = kProductRun;
  int fft_rows = 0;
  int fft_columns = 0;
  int rows = 0;  // That may hold samples, as a multiple of 8.
  int columns = 0;
  int spacing = 0;       // Of a line's samples; 0 for a plane.
  bool repeats = false;  // Whether some padding is made of samples.
  bool channels_last = false;
  int vector = 1;  // Neighbouring columns, or else channels, that one instruction moves.
  int quads = 1;
  int terms = 0;        // Channels of kIfftProducts, or slices of kIfftFilter.
  bool levels = false;  // It notes its planes' norms.

  [[nodiscard]] constexpr bool is_forward() const { return step <= DenseStep::kFftFilter; }
  // A warp has 8 of the rows' frequencies: their real parts above their imaginary parts.
  [[nodiscard]] constexpr int warp_tiles() const { return divide_up(fft_rows, 16); }
  [[nodiscard]] constexpr int threads() const { return 32 * warp_tiles() * quads; }

  // A filter's sums are needed twice, and are read once if they fit in registers.
  [[nodiscard]] constexpr bool keeps_sums() const {
    return step == DenseStep::kIfftFilter && fft_columns <= 48;
  }

  // In shared memory a plane has 16 bits of each value in each part.
  [[nodiscard]] constexpr int parts() const {
    return greater(scalar_bytes(operand), is_forward() ? 2 : scalar_bytes(data)) / 2;
  }
  [[nodiscard]] constexpr int row_words() const { return round_up(columns, 16) / 2 + 4; }
  [[nodiscard]] constexpr int part_words() const {
    return (is_forward() ? rows : 16 * warp_tiles()) * row_words();
  }
  [[nodiscard]] constexpr int plane_words() const { return parts() * part_words(); }
  [[nodiscard]] constexpr int quad_words() const { return kQuad * plane_words() + 4; }
  // After the planes come each one's scales.
  [[nodiscard]] constexpr int shared_bytes() const {
    return 4 * quads * (quad_words() + kQuad * (2 + (levels ? 2 : 1) * warp_tiles()));
  }
};

// The norm of two planes' convolution is the product of their `white` norms if either is white
// noise. It is never above that of their `coherent` ones, from the spectra's fourth powers.
struct alignas(8) PlaneNorms {
  float white;
  float coherent;
};

// Those of some spectra, as [groups, rows, channels]. So many rows in turn are a volume's planes.
struct NormMatrix {
  PlaneNorms* norms = nullptr;
  int rows = 0;
  int channels = 0;
  int planes = 1;

  [[nodiscard]] constexpr PlaneNorms& at(int group, int row, int channel) const {
    return norms[(1LL * group * rows + row) * channels + channel];
  }
};

// levels[row][column] from left[row][term] right[term][column], and the product's own norm.
struct LevelArguments {
  static constexpr int kRows = 8;  // Of a block, which has as many warps.

  NormMatrix left{};  // Transposed, for the filters' gradient.
  NormMatrix right{};
  NormMatrix product{};
  SumTensor levels{};
  Divisor column_blocks{};
  Divisor row_blocks{};
  int rows = 0;
  int columns = 0;
  int terms = 0;
  bool of_taps = false;
  bool accumulate = false;
  // For a result's peak, whose rows are tiles.
  DenseExponents exponents{};
  int first_tile = 0;
  int item_tiles = 1;
  int top = 0;
};

struct DenseArguments {
  DensePlanes planes{};
  DenseExponents exponents{};
  Spectra spectra{};  // For kIfftProducts, the signal's.
  Spectra filters{};  // For that step only.
  Divisor blocks_per_row{};
  Divisor rows{};
  const void* bias = nullptr;  // Indexed as the exponents by channel are, and so are the next.
  FilterChecksums checksums{};
  Refresh refresh{};
  NormMatrix norms{};
};

// A volume's depth is not transformed: its planes are rows, and its taps add to the sums.
struct DenseDepth {
  int taps = 1;
  int stride = 1;
  int dilation = 1;
  int before = 0;
  int inputs = 1;
  int outputs = 1;

  // The row that a tap joins to this one, or -1.
  [[nodiscard]] constexpr int input_row(int output, int tap) const {
    const int plane = output % outputs * stride + tap * dilation - before;
    return plane >= 0 && plane < inputs ? output / outputs * inputs + plane : -1;
  }
  [[nodiscard]] constexpr int output_row(int input, int tap) const {
    const int position = input % inputs + before - tap * dilation;
    const bool joined = position >= 0 && position % stride == 0 && position / stride < outputs;
    return joined ? input / inputs * outputs + position / stride : -1;
  }
};

enum class Product : unsigned char { kOutput, kInputGradient, kFilterGradient };

// A block makes a tile of the result at two frequencies, with warps of its own for each.
struct ProductShape {
  static constexpr int kFrequencies = kProductRun;
  static constexpr int kStepTerms = 16;
  static constexpr int kWarpQuads = 8;

  Product product = Product::kOutput;
  Scalar operand = Scalar::kFp16;

  int warp_row_blocks = 4;  // A warp has so many times 8 rows.
  int warps_down = 1;
  int warps_across = 1;
  int channels = kQuad;  // Of a quad: fewer if the whole result has fewer.
  // Tensor cores truncate, which adds up over a long sum. Such sums go on outside them.
  bool sums_outside = false;
  // No two blocks share a Complex4 of the left matrix, so L2 had better keep what is still to be
  // read.
  bool reads_left_once = false;
  DenseDepth depth{};

  [[nodiscard]] constexpr bool over_rows() const { return product == Product::kFilterGradient; }
  [[nodiscard]] constexpr int threads() const {
    return 32 * kFrequencies * warps_down * warps_across;
  }
  [[nodiscard]] constexpr int rows() const { return 8 * warp_row_blocks * warps_down; }
  [[nodiscard]] constexpr int quads() const { return kWarpQuads * warps_across; }
  [[nodiscard]] constexpr int parts() const { return scalar_bytes(operand) / 2; }
  // Steps whose operands are in shared memory. Four split ones would not fit some cards.
  [[nodiscard]] constexpr int stages() const { return parts() > 1 ? 3 : 4; }
  [[nodiscard]] constexpr int result_parts() const { return over_rows() ? 2 : parts(); }

  // The Complex4 vectors of one part.
  [[nodiscard]] constexpr int left_elements() const {
    return kFrequencies * rows() * kStepTerms / kQuad;
  }
  [[nodiscard]] constexpr int right_elements() const { return kFrequencies * kStepTerms * quads(); }
  [[nodiscard]] constexpr int result_elements() const { return kFrequencies * rows() * quads(); }
  [[nodiscard]] constexpr int stage_elements() const {
    return parts() * (left_elements() + right_elements());
  }
  [[nodiscard]] constexpr int shared_bytes() const {
    return 16 * greater(stages() * stage_elements(), result_parts() * result_elements());
  }
};

// result = left right, or for the filter's gradient left^T right.
struct ProductArguments {
  Spectra left{};
  Spectra right{};
  Spectra result{};
  // A block's index counts these, from the fastest on. A tap of the depth comes second.
  Divisor tiles_across{};
  Divisor tiles_down{};
  Divisor slices{};
  Divisor runs{};
  bool accumulate = false;
};

// Sets of values, each to be measured. A set is `runs` runs of `length` neighbouring values.
struct DenseSets {
  const void* data = nullptr;
  long long outer_stride = 0;
  long long inner_stride = 0;
  long long run_stride = 0;
  int inner = 1;  // Set s starts at s / inner * outer_stride + s % inner * inner_stride.
  int count = 0;
  int runs = 1;
  int length = 0;
  int parts = 1;         // Blocks that share a set.
  bool aligned = false;  // To 16 bytes, at every run's two ends.
};

struct MeasureShape {
  Scalar data;
};

struct ScaleArguments {
  static constexpr int kMeasureThreads = 256;
  static constexpr int kBalanceThreads = 1024;

  DenseSets filters{};           // For each channel that is made.
  DenseSets signal{};            // For each item and group.
  DenseSets input{};             // The same, for the filter's gradient. It may have no sets.
  Word* signal_peaks = nullptr;  // [set][part]
  Word* input_peaks = nullptr;
  int* filter_exponents = nullptr;
  int* signal_exponents = nullptr;
  int* input_exponents = nullptr;
  int* sum_exponents = nullptr;  // For each group: what the last two add up to, in every item.
  int top = 0;                   // A peak is scaled into [2^top, 2^(top + 1)).
  FilterChecksums checksums{};
};

}  // namespace halfwave
