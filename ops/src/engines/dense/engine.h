// The staged engine of a GPU, for dense and grouped layers.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/dense/plan.h"
#include "ops/src/engines/engine.h"

namespace halfwave::dense {

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors, Noises& noises);
GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask, Noises& noises);
ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question);

// The simulated engine, which the first two call where the job is for it.
at::Tensor simulate_forward(const Job& job, const Plan& plan, const ForwardTensors& tensors,
                            Noises& noises);
GradientList simulate_backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                               GradientMask mask, Noises& noises);

}  // namespace halfwave::dense

namespace halfwave {

// The dense kernels' scales and transforms by ATen's operators, rounded where the kernels round.
class SimulatedSpectra {
 public:
  // `samples` is a line's count of them.
  SimulatedSpectra(const DenseLayout& layout, int64_t samples, Format precision, at::Device device);

  // Scaled planes or lines in fp32, as the last axes, become a last axis of complex numbers.
  [[nodiscard]] at::Tensor fft(const at::Tensor& samples) const;
  // Gives twice the inverse, as the kernels do.
  [[nodiscard]] at::Tensor ifft(const at::Tensor& spectra) const;
  [[nodiscard]] at::Tensor rounded(const at::Tensor& spectra) const;

 private:
  [[nodiscard]] at::Tensor twiddled(const at::Tensor& half, bool inverse) const;

  DenseLayout layout_;
  int64_t samples_;
  Format precision_;
  at::Tensor rows_;
  at::Tensor columns_;
  at::Tensor twiddles_;
};

// [items, groups], of an input or of an output's gradient.
at::Tensor signal_units(const at::Tensor& signal, int64_t groups, const DensePass& pass);
// For the filter's gradient: the input's, raised until each product with the signal's is the same.
at::Tensor balanced_units(const at::Tensor& input_units, const at::Tensor& signal_units);
// [groups, channels that the pass makes].
at::Tensor filter_units(const at::Tensor& weight, int64_t groups, const DensePass& pass);

}  // namespace halfwave
