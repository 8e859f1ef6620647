// The part in which the vendor and simulated engines differ.
#pragma once

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>

#include <memory>

#include "ops/src/engines/engine.h"

namespace halfwave {

// The true values are `values * scale`. The scale is a power of two in fp64, where the product of
// two scales cannot overflow.
struct Scaled {
  at::Tensor values;
  at::Tensor scale;
};

// Maps planes [..., spatial axes] in the plan's `sums` format to complex spectra [..., frequency]
// and back, so that output = input * conj(taps) at each frequency. Input and output are rounded to
// the plan's precision on the way; taps never are.
class Transform {
 public:
  virtual ~Transform() = default;

  [[nodiscard]] virtual at::Tensor fft(const at::Tensor& planes, Role role) const = 0;
  [[nodiscard]] virtual at::Tensor ifft(const at::Tensor& spectra, Role role) const = 0;
};

// Both keep a reference to the job.
std::unique_ptr<Transform> make_vendor_transform(const Job& job);
std::unique_ptr<Transform> make_simulated_transform(const Job& job, at::Device device);

// The largest power of two that is at most `magnitudes`, and at least `floor`. NaN and infinity
// give `floor`: their own plane is lost under any scale, and must not take its neighbours along.
at::Tensor power_of_two_below(const at::Tensor& magnitudes, double floor);

// What torch's flags let this operation round its fp32 operands to, if anything.
std::optional<Format> reduced_format(at::Device device, at::Float32Op operation);

// A matrix product that ignores the flags by which torch may lower fp32's precision.
at::Tensor exact_matmul(const at::Tensor& a, const at::Tensor& b);

}  // namespace halfwave
