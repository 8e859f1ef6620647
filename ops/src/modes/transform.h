// The three steps of spectral_conv: to the lowest modes, their mix, and back.
//
// Modes are real tensors with a last axis of (real, imaginary), in fp32 or fp64.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>

#include "kernels/core/format.h"
#include "kernels/modes/plan.h"

namespace halfwave::modes {

// Between [batch, channels, *sizes] and [batch, channels, *kept, 2]. Each way is the other's
// adjoint. A weighted one is over the number of samples, and doubles the modes that stand for two;
// so a weighted way there and a plain way back keep a signal that has only those modes.
struct Transform {
  // Throws, and names the argument that is wrong.
  Transform(at::IntArrayRef sizes, at::IntArrayRef kept, at::ScalarType dtype, bool weighted,
            std::string_view precision, at::Device device);

  [[nodiscard]] int64_t rank() const { return std::ssize(sizes); }
  // Of the last two axes, whose products have narrow operands. A volume's depth is in the sums'
  // format.
  [[nodiscard]] Truncation planes() const;
  [[nodiscard]] at::ScalarType sums() const {
    return operands.fits_in(kFp32) ? at::kFloat : at::kDouble;
  }
  [[nodiscard]] bool rounds() const { return operands != kFp32 && operands != kFp64; }
  // With so many modes, an FFT is quicker than products.
  [[nodiscard]] bool by_fft() const;

  at::DimVector sizes;
  at::DimVector kept;
  at::ScalarType dtype;
  bool weighted;
  at::Device device;
  bool named = false;
  Format operands;
};

inline at::ScalarType modes_dtype(at::ScalarType samples) {
  return samples == at::kDouble ? at::kDouble : at::kFloat;
}

// Neither takes an empty tensor. `bias` is [channels] in the modes' dtype, or undefined.
at::Tensor analyse(const Transform& transform, const at::Tensor& samples);
at::Tensor synthesise(const Transform& transform, const at::Tensor& modes, const at::Tensor& bias);

// [items, groups, terms, modes, 2] times [terms, groups, channels, modes or 1, 2], summed over the
// terms.
at::Tensor mix(const at::Tensor& first, const at::Tensor& second, bool conjugates_first,
               bool conjugates_second);

void mix_by_kernel(const at::Tensor& first, const at::Tensor& second, bool conjugates_first,
                   bool conjugates_second, const at::Tensor& result);

// The rest are for planes [count, height or 1, length], and their modes.

// exp(-2 pi i frequency position / period), in complex128 on the CPU, as [positions, frequencies].
at::Tensor waves(int64_t positions, int64_t step, int64_t first_frequency, int64_t frequencies,
                 int64_t period);

// By our kernels.
at::Tensor analyse_on_tensor_cores(const Transform& transform, const at::Tensor& planes);
void synthesise_on_tensor_cores(const Transform& transform, const at::Tensor& modes,
                                const at::Tensor& bias, const at::Tensor& planes);

// By ATen's matrix products, with the same roundings.
at::Tensor analyse_by_products(const Transform& transform, const at::Tensor& planes);
at::Tensor synthesise_by_products(const Transform& transform, const at::Tensor& modes);

}  // namespace halfwave::modes
