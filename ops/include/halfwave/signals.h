// Convolution as SciPy means it, of real or complex data: y[t] = sum over j of k[j] x[t - j].
// See docs/guide/signals.md.
#pragma once

#include <ATen/core/Tensor.h>
#include <halfwave/functional.h>
#include <torch/arg.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace halfwave {

/// Options of filter_bank and filter_bank_error_bound.
struct FilterBankFuncOptions {
  /// "full", "same" or "valid".
  TORCH_ARG(std::string, mode) = "same";
  /// Whether to give the squared modulus of each result.
  TORCH_ARG(bool, power) = false;
  TORCH_ARG(std::string, precision) = "auto";
};

/// Convolves `signal` [..., length] with each of `filters` [count, taps], into [..., count,
/// outputs].
at::Tensor filter_bank(const at::Tensor& signal, const at::Tensor& filters,
                       const FilterBankFuncOptions& options = {});

/// A ceiling on the error of that call against exact arithmetic. Each norm is over a last axis.
/// `grad_input` is the signal's, and `grad_weight` the filters'.
ErrorNorms filter_bank_error_bound(const at::Tensor& signal, const at::Tensor& filters,
                                   const FilterBankFuncOptions& options = {},
                                   const at::Tensor& grad_output = {});

/// Options of fftconvolve and fftconvolve_error_bound.
struct FftConvolveFuncOptions {
  /// "full", "same" or "valid".
  TORCH_ARG(std::string, mode) = "full";
  /// The axes to convolve: all, if not given.
  TORCH_ARG(std::optional<std::vector<int64_t>>, dims);
  TORCH_ARG(std::string, precision) = "auto";
};

/// Convolves along up to three axes, and broadcasts along the others.
at::Tensor fftconvolve(const at::Tensor& x, const at::Tensor& y,
                       const FftConvolveFuncOptions& options = {});

/// A ceiling on the error of that call against exact arithmetic. Each norm is over `dims`.
/// `grad_input` is that of `x`, and `grad_weight` that of `y`.
ErrorNorms fftconvolve_error_bound(const at::Tensor& x, const at::Tensor& y,
                                   const FftConvolveFuncOptions& options = {},
                                   const at::Tensor& grad_output = {});

}  // namespace halfwave
