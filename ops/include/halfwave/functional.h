// The functions of the C++ API. This header is quick to compile; the modules are in nn.h.
#pragma once

#include <ATen/core/Tensor.h>
#include <halfwave/options.h>

#include <cstdint>
#include <map>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

namespace halfwave {

/// Cross-correlation, with the arguments, results and errors of torch::nn::functional.
at::Tensor conv1d(const at::Tensor& input, const at::Tensor& weight,
                  const ConvFuncOptions& options = {});
at::Tensor conv2d(const at::Tensor& input, const at::Tensor& weight,
                  const ConvFuncOptions& options = {});
at::Tensor conv3d(const at::Tensor& input, const at::Tensor& weight,
                  const ConvFuncOptions& options = {});

/// The transposed convolutions of torch::nn::functional. They pad by amounts, and with zeros.
at::Tensor conv_transpose1d(const at::Tensor& input, const at::Tensor& weight,
                            const ConvFuncOptions& options = {});
at::Tensor conv_transpose2d(const at::Tensor& input, const at::Tensor& weight,
                            const ConvFuncOptions& options = {});
at::Tensor conv_transpose3d(const at::Tensor& input, const at::Tensor& weight,
                            const ConvFuncOptions& options = {});

/// The output padding that gives a transposed convolution's result these sizes, which may leave out
/// the batch and the channels. Throws if there is none.
std::vector<int64_t> output_padding_for(const at::Tensor& input, const at::Tensor& weight,
                                        const ConvFuncOptions& options,
                                        at::IntArrayRef output_size);

/// The engine that makes one result, and why.
struct EngineChoice {
  std::string engine{};
  std::string reason{};
  bool timed = false;                       ///< Or else `seconds` are estimates.
  std::map<std::string, double> seconds{};  ///< Of each engine that was compared.
};

/// How a convolution would run. The first five fields are those of the forward pass.
struct Explanation {
  std::string engine{};
  std::string precision{};
  std::vector<int64_t> sizes{};  ///< The transform's length on each axis; empty for "direct".
  int64_t workspace = 0;         ///< Bytes for spectra, at most.
  std::string reason{};
  std::string summary{};  ///< All of this and the kernel's shape, for people to read.
  EngineChoice output{};
  EngineChoice grad_input{};
  EngineChoice grad_weight{};
};

inline std::ostream& operator<<(std::ostream& stream, const Explanation& explanation) {
  return stream << explanation.summary;
}

/// Plans a convolution. The weight's rank gives the number of axes. Nothing runs, unless cuDNN's
/// benchmark flag asks for the engines to be timed.
Explanation explain(const at::Tensor& input, const at::Tensor& weight,
                    const ConvFuncOptions& options = {});

/// L2 norms of errors over the spatial axes, in float64. The gradients' need a `grad_output`.
struct ErrorNorms {
  at::Tensor output;       ///< [batch, out_channels]
  at::Tensor grad_input;   ///< [batch, in_channels]
  at::Tensor grad_weight;  ///< [out_channels, in_channels / groups]
};

/// A ceiling on the error of this call against exact arithmetic. See docs/internals/numerics.md.
ErrorNorms error_bound(const at::Tensor& input, const at::Tensor& weight,
                       const ConvFuncOptions& options = {}, const at::Tensor& grad_output = {});

/// The expected size of that error, where roundings are independent.
ErrorNorms error_estimate(const at::Tensor& input, const at::Tensor& weight,
                          const ConvFuncOptions& options = {}, const at::Tensor& grad_output = {});

/// Runs the call, and gives the share of each plane's samples that were summed directly.
ErrorNorms repaired_share(const at::Tensor& input, const at::Tensor& weight,
                          const ConvFuncOptions& options = {}, const at::Tensor& grad_output = {});

/// Rounds to the nearest value of `format` ("fp16", "bf16", "e4m3", ...), ties to even. The dtype
/// is kept, and gradients pass through unchanged.
at::Tensor round_to(const at::Tensor& tensor, std::string_view format);

/// Throws c10::ValueError unless both are names that a convolution takes.
void check_settings(std::string_view precision, std::string_view algorithm);

/// Lets inference keep this weight's spectra, or with `mode` false frees them. Each call checks the
/// weight's values, and makes the spectra again if they have changed. Moving it ends the freeze.
void freeze(const at::Tensor& weight, bool mode = true);

/// Caps the memory that spectra take at one time (1 GiB at first). Returns the previous cap.
int64_t set_workspace_limit(int64_t bytes);

}  // namespace halfwave
