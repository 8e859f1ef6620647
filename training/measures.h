// What is measured of a trained network. No torch header.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace halfwave::training {

struct Scores {
  double accuracy = 0;           ///< In percent.
  double nll = 0;                ///< The mean negative log likelihood, in nats.
  double calibration_error = 0;  ///< In points, over 15 equal bins of confidence.
};

/// One layer's relative L2 errors against direct convolution in float64.
struct LayerError {
  /// The histogram counts log10(|error| / RMS of the output); its end bins take all beyond them.
  static constexpr int64_t kBins = 48;
  static constexpr double kLowestLog10 = -11;
  static constexpr double kBinWidth = 0.25;

  std::string engine;
  double output = 0;
  double grad_input = 0;
  double grad_weight = 0;
  std::vector<int64_t> histogram;
};

/// The sizes of one layer's noise, each relative to the RMS of what it is added to.
struct NoiseLevels {
  double output = 0;
  double grad_input = 0;
  double grad_weight = 0;
};

/// The largest error of an output; NaN if any is.
double worst_output_error(const std::vector<LayerError>& layers);

/// The engines that the layers ran on, such as "fused" or "vendor+simulated".
std::string engines(const std::vector<LayerError>& layers);

bool any_simulated(const std::vector<LayerError>& layers);

}  // namespace halfwave::training
