// The normal form of filter_bank and fftconvolve, and the operator that takes it.
#pragma once

#include <ATen/core/Tensor.h>
#include <halfwave/functional.h>

#include <array>
#include <cstdint>
#include <string_view>

namespace halfwave::signals {

// The part of the full convolution that is kept, which lies in its middle.
enum class Crop : std::uint8_t { kFull, kValid, kLikeSignal, kLikeFilters };

// Every item's signal in a group is convolved with every filter of that group. The two tensors'
// parts have the same dtype, and none of their one to three last axes is empty.
struct Bank {
  at::Tensor signal;   // [items, groups, sizes...]
  at::Tensor filters;  // [groups, count, taps...]
  Crop crop;
  bool power;
  std::string_view precision;

  [[nodiscard]] int64_t rank() const { return signal.dim() - 2; }
  [[nodiscard]] bool real() const { return !signal.is_complex() && !filters.is_complex(); }
  [[nodiscard]] at::ScalarType part_dtype() const {
    return c10::toRealValueType(signal.scalar_type());
  }
  [[nodiscard]] at::ScalarType result_dtype() const {
    return real() || power ? part_dtype() : c10::toComplexType(part_dtype());
  }
  [[nodiscard]] bool empty() const { return signal.sym_numel() == 0 || filters.sym_numel() == 0; }
  [[nodiscard]] Bank without_power() const { return {signal, filters, crop, false, precision}; }

  // Along one of the last axes: the outputs, and the full convolution's index of the first.
  [[nodiscard]] c10::SymInt outputs(int64_t axis) const;
  [[nodiscard]] c10::SymInt first(int64_t axis) const;
  // [items, groups, count, outputs...]
  [[nodiscard]] c10::SymDimVector result_sizes() const;
};

// These are in the order signal, filters.
using Wanted = std::array<bool, 2>;
using BankGradients = std::array<at::Tensor, 2>;
using GivenDtypes = std::array<at::ScalarType, 2>;  // Before they were promoted.

// Through the dispatcher, so autograd and tracing see it.
at::Tensor dispatch_bank(const Bank& bank);

// The gradient of the result before its power is taken.
at::Tensor gradient_before_power(const Bank& bank, const at::Tensor& grad_power);

// Norms of [items, groups, count], [items, groups] and [groups, count].
ErrorNorms bank_error_bound(const Bank& bank, const at::Tensor& grad_output, GivenDtypes given);

// A view with a last axis of one part or two.
at::Tensor parts_of(const at::Tensor& numbers);

}  // namespace halfwave::signals
