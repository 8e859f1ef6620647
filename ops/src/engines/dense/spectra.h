// The dense kernels' transforms by ATen's matrix products, rounded where the kernels round.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/dense/tables.h"

namespace halfwave {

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

}  // namespace halfwave
