// Any bank as one real grouped convolution, on whichever FFT engine the planner takes for that.
#pragma once

#include <vector>

#include "ops/src/conv/settings.h"
#include "ops/src/signals/bank.h"

namespace halfwave::signals {

// The parts of a complex signal are two items if the filters are real, and else two channels. The
// parts of a complex filter are two output channels.
class Composed {
 public:
  // The bank is not empty, and outlives this.
  explicit Composed(const Bank& bank);

  [[nodiscard]] at::Tensor forward() const;

  // These two are of the result before its power is taken.
  [[nodiscard]] BankGradients backward(const at::Tensor& grad_output, Wanted wanted) const;
  // The filters' bound leaves out one rounding, where two real gradients are added.
  [[nodiscard]] ErrorNorms error_bound(const at::Tensor& grad_output) const;

 private:
  [[nodiscard]] Settings settings() const;
  [[nodiscard]] int64_t parts_axis() const { return bank_.filters.is_complex() ? 1 : 0; }
  [[nodiscard]] at::Tensor split(const at::Tensor& numbers) const;
  [[nodiscard]] at::Tensor gather(const at::Tensor& reals) const;
  [[nodiscard]] at::Tensor make_weight() const;
  [[nodiscard]] at::Tensor gather_weight(const at::Tensor& weight, int sign) const;
  [[nodiscard]] at::Tensor reversed(const at::Tensor& weight) const;

  const Bank& bank_;
  std::vector<int64_t> ones_;
  std::vector<int64_t> padding_;
  std::vector<int64_t> unused_;  // Samples that reach no output, as constant_pad_nd counts.
  at::Tensor input_;
  at::Tensor weight_;
};

}  // namespace halfwave::signals
