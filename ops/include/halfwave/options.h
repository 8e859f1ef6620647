// The arguments of a convolution, in the style of torch::nn's options.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/ArrayRef.h>
#include <c10/util/SmallVector.h>
#include <torch/arg.h>
#include <torch/enum.h>

#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

namespace halfwave {

/// One number for all spatial axes, or one for each.
struct Extents {
  Extents(int64_t all) : values{all} {}
  Extents(std::initializer_list<int64_t> each) : values(each) {}
  Extents(c10::IntArrayRef each) : values(each.begin(), each.end()) {}
  Extents(const std::vector<int64_t>& each) : Extents(c10::IntArrayRef(each)) {}

  c10::SmallVector<int64_t, 3> values;
};

/// Samples added at both ends of each axis, or the rule "valid", "same" or "causal".
struct Padding {
  Padding(int all) : amounts(all) {}
  Padding(int64_t all) : amounts(all) {}
  Padding(std::initializer_list<int64_t> each) : amounts(each) {}
  Padding(c10::IntArrayRef each) : amounts(each) {}
  Padding(const std::vector<int64_t>& each) : amounts(each) {}
  Padding(const char* name) : rule(name), named(true) {}
  Padding(std::string name) : rule(std::move(name)), named(true) {}
  Padding(torch::enumtype::kValid /*rule*/) : Padding("valid") {}
  Padding(torch::enumtype::kSame /*rule*/) : Padding("same") {}

  Extents amounts = 0;
  std::string rule;
  bool named = false;
};

/// "zeros", "reflect", "replicate" or "circular", or torch's constant of that name.
struct PaddingModeName : std::string {
  PaddingModeName(const char* name) : std::string(name) {}
  PaddingModeName(std::string name) : std::string(std::move(name)) {}
  PaddingModeName(torch::enumtype::kZeros /*mode*/) : std::string("zeros") {}
  PaddingModeName(torch::enumtype::kReflect /*mode*/) : std::string("reflect") {}
  PaddingModeName(torch::enumtype::kReplicate /*mode*/) : std::string("replicate") {}
  PaddingModeName(torch::enumtype::kCircular /*mode*/) : std::string("circular") {}
};

/// Options of the convolutions, the transposed ones, explain, error_bound and error_estimate.
struct ConvFuncOptions {
  TORCH_ARG(at::Tensor, bias);
  TORCH_ARG(Extents, stride) = 1;
  TORCH_ARG(Padding, padding) = 0;
  TORCH_ARG(Extents, dilation) = 1;
  TORCH_ARG(int64_t, groups) = 1;
  TORCH_ARG(PaddingModeName, padding_mode) = "zeros";
  /// The format of the transform's operands: "auto", "fp64", "fp32", "fp16", "bf16" or "eXmY".
  TORCH_ARG(std::string, precision) = "auto";
  /// "auto", "fft", or an engine: "fused", "staged", "vendor", "simulated" or "direct".
  TORCH_ARG(std::string, algorithm) = "auto";
  /// Samples added at the end of each axis of a transposed convolution's result.
  TORCH_ARG(Extents, output_padding) = 0;
  /// Tells explain, error_bound and error_estimate that the convolution is transposed.
  TORCH_ARG(bool, transposed) = false;
};

struct ConvTransposeFuncOptions : ConvFuncOptions {
  ConvTransposeFuncOptions() { transposed(true); }
};

using Conv1dFuncOptions = ConvFuncOptions;
using Conv2dFuncOptions = ConvFuncOptions;
using Conv3dFuncOptions = ConvFuncOptions;
using ConvTranspose1dFuncOptions = ConvTransposeFuncOptions;
using ConvTranspose2dFuncOptions = ConvTransposeFuncOptions;
using ConvTranspose3dFuncOptions = ConvTransposeFuncOptions;

}  // namespace halfwave
