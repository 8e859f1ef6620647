// From the arguments of filter_bank and fftconvolve to a Bank, and from its results back.
#pragma once

#include <string_view>
#include <vector>

#include "ops/src/signals/bank.h"

namespace halfwave::signals {

// Checks the arguments.
Bank make_bank(const at::Tensor& signal, const at::Tensor& filters, std::string_view mode,
               bool power, std::string_view precision);

// Sorts the axes of fftconvolve's operands into a bank's items, groups, filters and convolved axes.
// The operand that is larger along the last is the signal.
class Arrangement {
 public:
  // Checks the arguments.
  Arrangement(const at::Tensor& x, const at::Tensor& y, std::string_view mode,
              at::OptionalIntArrayRef dims, std::string_view precision);

  [[nodiscard]] const Bank& bank() const { return bank_; }
  [[nodiscard]] GivenDtypes given_dtypes() const { return given_dtypes_; }
  [[nodiscard]] c10::SymDimVector result_sizes() const;

  // Between the caller's axes and the bank's.
  [[nodiscard]] at::Tensor arranged_result(const at::Tensor& result) const;
  [[nodiscard]] at::Tensor restored_result(const at::Tensor& result) const;
  [[nodiscard]] ErrorNorms restored(const ErrorNorms& norms) const;

 private:
  void choose_axes(at::OptionalIntArrayRef dims);
  void check_sizes(Crop crop) const;
  [[nodiscard]] bool is_named(int64_t dim) const;
  [[nodiscard]] bool is_convolved(int64_t dim) const;
  [[nodiscard]] at::Tensor unsorted(const at::Tensor& tensor, c10::SymIntArrayRef sizes) const;
  [[nodiscard]] at::Tensor reduced(const at::Tensor& norms, c10::SymIntArrayRef sizes,
                                   int64_t rank) const;

  int64_t x_rank_;
  int64_t y_rank_;
  int64_t rank_;
  at::Tensor x_;  // Both have `rank_` axes, or one if that is none.
  at::Tensor y_;
  std::vector<int64_t> named_;      // The caller's `dims`.
  std::vector<int64_t> convolved_;  // Those on which neither operand has one sample.
  std::vector<int64_t> order_;
  bool swapped_ = false;
  GivenDtypes given_dtypes_{};
  Bank bank_{};
};

// In float64, and exact up to 2^53.
at::Tensor convolve_integers(const at::Tensor& x, const at::Tensor& y, std::string_view mode,
                             at::OptionalIntArrayRef dims);

}  // namespace halfwave::signals
