// The constants of the error model. They depend on the plan, and not on the data. Each is
// that of one tile, and a `Job` here is that of the tiles.
#pragma once

#include "ops/src/engines/tiles.h"

namespace halfwave {

// An error relative to its operand's size: a ceiling, and the expected square.
struct RelativeError {
  double bound = 0;
  double variance = 0;
};

// The plan's period. A volume's depth has none, and gets one at which its direct sums would not
// wrap.
int64_t covering_period(const Job& job, int axis);
// Their product.
double covered_points(const Job& job);
// The planes of taps whose products are summed directly: 1 but in a volume's tiles.
int64_t depth_taps(const Job& job);

// The variance of one rounding to `format`, relative to the square of what is rounded.
double rounding_variance(Format format);

// Of the spectrum of an input or of an output's gradient, in the L2 norm. Here and below, the
// variance counts only what reaches the samples of `result`.
RelativeError analysis_error(const Tiles& tiles, Role role, Role result);
// Of the samples of an output or of an input's gradient, relative to their spectrum's L2 norm.
RelativeError synthesis_error(const Tiles& tiles, Role result);
// The norm of exact synthesis: above 1 where a gradient's padding is folded onto its samples.
double synthesis_gain(const Problem& problem, Role role);
// Of the taps' transform, either way. The bound is on each result, relative to the operand's L1
// norm; the variance is relative to the L2 norm, as elsewhere.
RelativeError taps_error(const Tiles& tiles, Role result);
// Of a sum of `terms` products of spectra, relative to the sum of their magnitudes.
RelativeError product_error(const Tiles& tiles, int64_t terms, Role result);
// What underflow adds at one stage, relative to the peak that the stage's scale was chosen for.
double underflow_error(const Job& job);

}  // namespace halfwave
