// torch::fft's transforms, in a chosen precision. See docs/guide/fft.md.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/arg.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace halfwave::fft {

struct FftOptions {
  /// For the transforms of one axis: its length, to which the input is cut or padded, and the axis.
  TORCH_ARG(std::optional<int64_t>, n);
  TORCH_ARG(int64_t, dim) = -1;
  /// The same for the others. A length of -1 is the input's.
  TORCH_ARG(std::optional<std::vector<int64_t>>, s);
  TORCH_ARG(std::optional<std::vector<int64_t>>, dims);
  /// "backward" divides the inverse by the number of points, "forward" divides the forward
  /// transform, and "ortho" divides both by its root.
  TORCH_ARG(std::string, norm) = "backward";
  /// The format of the transform's operands: "auto", "fp64", "fp32", "fp16", "bf16" or "eXmY".
  TORCH_ARG(std::string, precision) = "auto";
};

/// These take any length. complex32 stays complex32, float64 and complex128 give complex128, and
/// all other input gives complex64.
at::Tensor fft(const at::Tensor& input, const FftOptions& options = {});
at::Tensor ifft(const at::Tensor& input, const FftOptions& options = {});
at::Tensor fft2(const at::Tensor& input, const FftOptions& options = {});
at::Tensor ifft2(const at::Tensor& input, const FftOptions& options = {});
at::Tensor fftn(const at::Tensor& input, const FftOptions& options = {});
at::Tensor ifftn(const at::Tensor& input, const FftOptions& options = {});

/// These keep the last transformed axis's frequencies from 0 to half its length. The inverses give
/// the real dtype of the complex one above.
at::Tensor rfft(const at::Tensor& input, const FftOptions& options = {});
at::Tensor irfft(const at::Tensor& input, const FftOptions& options = {});
at::Tensor rfft2(const at::Tensor& input, const FftOptions& options = {});
at::Tensor irfft2(const at::Tensor& input, const FftOptions& options = {});
at::Tensor rfftn(const at::Tensor& input, const FftOptions& options = {});
at::Tensor irfftn(const at::Tensor& input, const FftOptions& options = {});

struct Explanation {
  std::string engine;  ///< "fused", "staged", "vendor" or "simulated".
  std::string precision;
  /// For each pass through main memory, the radices of its stages. The last axis comes first.
  std::vector<std::vector<int64_t>> radices;
};

/// How the last `axes` axes would be transformed: by `fftn`, or if `real` by `rfftn`.
Explanation explain(const at::Tensor& input, int64_t axes = 1, const FftOptions& options = {},
                    bool real = false);

}  // namespace halfwave::fft
