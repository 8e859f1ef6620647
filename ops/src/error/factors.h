// The terms of the error model: constants that depend on the plan alone, and the operands' sizes.
#pragma once

#include "kernels/core/tables.h"
#include "ops/src/engines/common/tiles.h"

namespace halfwave {

// An error relative to its operand's size: a ceiling, and the expected square.
struct RelativeError {
  double bound = 0;
  double variance = 0;
};

// Errors of steps in sequence.
RelativeError operator+(RelativeError a, RelativeError b);

inline constexpr double kTwiddleRoundoffs = 4;
// The precision of a high and a low fp16 part together.
inline constexpr Format kSplitPair{5, 21};

RelativeError roundings(Format format, double bound_count, double variance_count);
// Of a tensor core's sum, relative to the sum of its terms' magnitudes. A split product is three,
// and leaves out the fourth: low part times low part.
RelativeError stage_sums_error(Format sums, int terms, bool split);
// The share of an error's energy that lands on the samples of `result`. On the axes from `first` to
// `last` the error is spread over the whole FFT; on the others, and along a volume's depth, it
// lies where the signal does. A tile's energy goes by the pairs of its operands' live samples.
RelativeError cropped(RelativeError error, const Tiles& tiles, Role result, int first, int last);
// Of applying a table of the plan's precision, relative to the exact table's `norm`.
RelativeError table_error(const Job& job, const Matrix& table, bool transposed, double norm = 1);
// What each part of an operand is rounded to.
inline Format stored_format(const Job& job) {
  return job.splits_operands() ? kFp16 : job.precision;
}

// The plan's FFT size. A volume's depth has none, and gets one at which its direct sums would not
// wrap.
int64_t covering_fft_size(const FftJob& job, int axis);
// Their product.
double covered_points(const FftJob& job);
// The planes of taps whose products are summed directly: 1 but in a volume's tiles.
int64_t depth_taps(const FftJob& job);

// The variance of one rounding to `format`, relative to the square of what is rounded.
double rounding_variance(Format format);

// Of the spectrum of an input or of an output's gradient, in the L2 norm. Here and below, the
// variance counts only what reaches the samples of `result`.
RelativeError fft_error(const Tiles& tiles, Role role, Role result);
// Of the samples of an output or of an input's gradient, relative to their spectrum's L2 norm.
RelativeError ifft_error(const Tiles& tiles, Role result);
// The norm of exact the inverse FFT: above 1 where a gradient's padding is folded onto its samples.
double ifft_gain(const Problem& problem, Role role);
// Of the taps' transform, either way. The bound is on each result, relative to the operand's L1
// norm; the variance is relative to the L2 norm, as elsewhere.
RelativeError taps_error(const Tiles& tiles, Role result);
// Of a sum of `terms` products of spectra, relative to the sum of their magnitudes.
RelativeError product_error(const Tiles& tiles, int64_t terms, Role result);
// What underflow adds at one stage, relative to the peak that the stage's scale was chosen for.
double underflow_error(const FftJob& job);

// Of our own butterflies along one axis of a tile, either way. The bound holds in the L2
// norm, and for each result relative to the operand's L1 norm.
RelativeError folded_axis_error(const FftJob& tile, int axis);

// Each is [tiles * items, groups, channels], or [groups, out, in] for the taps.
struct Magnitudes {
  at::Tensor l1;
  at::Tensor l2;        // With the padding's repeated samples.
  at::Tensor spectrum;  // Unnormalised, over the covering FFT sizes, which form a last axis.
  at::Tensor peak;      // The spectrum's largest magnitude.
};

Magnitudes measure(const Tiles& tiles, const at::Tensor& tensor, Role role);

// L2 norms over all axes after the first two.
at::Tensor plane_norms(const at::Tensor& planes);

}  // namespace halfwave
