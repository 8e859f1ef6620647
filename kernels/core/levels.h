// What an FFT engine reports of its tiles, for the rule in noise.h. Compiled for host and device.
#pragma once

namespace halfwave {

// Of one tile of an output, or of an input's gradient. The norms are L2, over all the FFT's points.
template <class Real>
struct Levels {
  Real product;  // The norm of the circular result, with what is cropped and without the bias.
  Real source;   // That of what was filtered.
  Real peak;     // No less than its largest magnitude.
};

// Of one of the terms that a filter's gradient sums.
template <class Real>
struct TapsLevels {
  Real gradient;
  Real input;
  Real product;  // The norm of their circular correlation, or a bound on it.
};

// A sum of products of spectra has the errors of each, even where they cancel. In a result those
// lie evenly over the tile, and so need only this share of the margin. In a filter's gradient they
// gather at the very lags that are kept, and count in full.
inline constexpr float kCoherence = 0.3F;

// In a long transform, one loud stretch has echoes far above the mean noise. So such an engine
// raises its levels to this share of those that a tile would have if it were all peak.
inline constexpr float kPeakWeight = 0.15F;

}  // namespace halfwave
