// Complex transforms in a chosen precision. See docs/guide/fft.md.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/arg.h>

#include <cstdint>
#include <string>
#include <vector>

namespace halfwave::fft {

struct FftOptions {
  /// "backward" divides the inverse by the number of points, "forward" divides the forward
  /// transform, and "ortho" divides both by its root.
  TORCH_ARG(std::string, norm) = "backward";
  /// The format of the transform's operands: "auto", "fp64", "fp32", "fp16", "bf16" or "eXmY".
  TORCH_ARG(std::string, precision) = "auto";
};

/// These transform the last axis, or the last two, at any length. complex32 stays complex32,
/// float64 and complex128 give complex128, and all other input gives complex64.
at::Tensor fft(const at::Tensor& input, const FftOptions& options = {});
at::Tensor ifft(const at::Tensor& input, const FftOptions& options = {});
at::Tensor fft2(const at::Tensor& input, const FftOptions& options = {});
at::Tensor ifft2(const at::Tensor& input, const FftOptions& options = {});

struct Explanation {
  std::string engine;  ///< "fused", "staged", "vendor" or "simulated".
  std::string precision;
  /// For each pass through main memory, the radices of its stages. The last axis comes first.
  std::vector<std::vector<int64_t>> radices;
};

/// How the last `axes` axes, 1 or 2, would be transformed.
Explanation explain(const at::Tensor& input, int64_t axes = 1, const FftOptions& options = {});

}  // namespace halfwave::fft
