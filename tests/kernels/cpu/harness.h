// Runs the CPU's kernels with no torch, beside direct convolution in float64.
#pragma once

#include <array>
#include <random>
#include <vector>

#include "kernels/cpu/convolution.h"

namespace halfwave {

// The output, and the gradients of input, weight and bias, each in contiguous order.
using CpuResultValues = std::array<std::vector<double>, 4>;

class CpuCase {
 public:
  // With Gaussian operands.
  CpuCase(const Problem& problem, std::mt19937& random);

  // Checks that the kernels write nothing outside their results and their workspace.
  [[nodiscard]] CpuResultValues run(const cpu::Plan& plan, int threads = 1) const;
  [[nodiscard]] CpuResultValues reference() const;

  // In contiguous order. They are rounded to the problem's dtype before use.
  std::vector<double> input;
  std::vector<double> weight;
  std::vector<double> bias;
  std::vector<double> grad_output;

 private:
  Problem problem_;
};

// Relative to the exact values' norm, unless that is zero. NaN if any value is.
double relative_error(const std::vector<double>& actual, const std::vector<double>& exact);

}  // namespace halfwave
