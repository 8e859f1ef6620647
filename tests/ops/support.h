// One suite runs over every engine: the engines, their precisions, and the float64 reference.
#pragma once

#include <ATen/ATen.h>
#include <halfwave/functional.h>

#include <array>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <string>
#include <vector>

namespace halfwave::test {

// An engine on a device, forced by name, with the tensors' dtype and the operands' precision.
struct Variant {
  at::DeviceType device;
  std::string algorithm;
  std::string precision;
  at::ScalarType dtype;

  [[nodiscard]] bool has_16_bit_operands() const {
    return algorithm != "direct" && (precision == "fp16" || precision == "bf16");
  }
  // The largest relative error that is right for well-conditioned input.
  [[nodiscard]] double limit() const;
};

std::ostream& operator<<(std::ostream& stream, const Variant& variant);

// Skips the test where the device is missing.
std::vector<Variant> variants(at::DeviceType device, const std::string& algorithm);
void require_gpu();

// clang-format off
struct CpuDirect { static auto all() { return variants(at::kCPU, "direct"); } };
struct CpuVendor { static auto all() { return variants(at::kCPU, "vendor"); } };
struct CpuSimulated { static auto all() { return variants(at::kCPU, "simulated"); } };
struct GpuDirect { static auto all() { return variants(at::kCUDA, "direct"); } };
struct GpuVendor { static auto all() { return variants(at::kCUDA, "vendor"); } };
struct GpuSimulated { static auto all() { return variants(at::kCUDA, "simulated"); } };
struct GpuFused { static auto all() { return variants(at::kCUDA, "fused"); } };
struct GpuStaged { static auto all() { return variants(at::kCUDA, "staged"); } };
// clang-format on

#define GENERAL_FFT_ENGINES CpuVendor, CpuSimulated, GpuVendor, GpuSimulated
#define FFT_ENGINES GENERAL_FFT_ENGINES, GpuFused
#define ALL_ENGINES FFT_ENGINES, CpuDirect, GpuDirect

// The output, then the gradients of input, weight and bias.
using Results = std::array<at::Tensor, 4>;
inline constexpr std::array kResultNames{"output", "grad_input", "grad_weight", "grad_bias"};

struct Call {
  at::Tensor input;
  at::Tensor weight;
  ConvFuncOptions options;
  at::Tensor grad_output{};  // Gaussian, if left undefined.

  // The same call with the variant's settings, and its tensors on the variant's device and dtype.
  [[nodiscard]] Call as(const Variant& variant) const;
  [[nodiscard]] bool suits(const Variant& variant) const;
  [[nodiscard]] at::Tensor forward() const;
  [[nodiscard]] Results run() const;
  // By torch's direct convolution, in float64.
  [[nodiscard]] Results reference() const;
};

std::ostream& operator<<(std::ostream& stream, const Call& call);

// Gaussian tensors, with one filter for each channel.
Call depthwise(at::IntArrayRef input_sizes, at::IntArrayRef taps, const Padding& padding = "same");

// A float64 tensor of the values.
at::Tensor line(const std::vector<double>& values);

// NaN if anything is not finite, so that no comparison with a limit passes.
double relative_error(const at::Tensor& actual, const at::Tensor& exact);

void check_results(const Results& results, const Results& exact, const Variant& variant);

// L2 norms over each plane of the output and of the gradients of input and weight.
using Norms = std::array<at::Tensor, 3>;

Norms error_norms(const Results& results, const Results& exact);
// By error_bound or error_estimate.
Norms predicted(decltype(error_bound) predict, const Call& call);
// Checks that the call's bound is finite, and holds on every plane.
void check_bound(const Call& call, const Norms& errors);

// Checks every result of `call.as(variant)` against the reference.
void check_accuracy(const Call& call, const Variant& variant);

}  // namespace halfwave::test
