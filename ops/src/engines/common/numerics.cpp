#include "ops/src/engines/common/numerics.h"

#include <ATen/ops/from_blob.h>
#include <ATen/ops/linalg_vector_norm.h>

#include "ops/src/formats.h"
#include "ops/src/tracking.h"

namespace halfwave {

at::Tensor power_of_two_below(const at::Tensor& magnitudes, double floor) {
  const bool wide = magnitudes.scalar_type() == at::kDouble;
  const int64_t exponent_field = wide ? int64_t{0x7ff} << 52 : int64_t{0xff} << 23;
  return magnitudes.nan_to_num(0, 0)
      .view(wide ? at::kLong : at::kInt)
      .bitwise_and(exponent_field)
      .view(magnitudes.scalar_type())
      .clamp_min(floor);
}

at::Tensor peaks_of(const at::Tensor& values, at::IntArrayRef dims, bool keepdim) {
  // A CPU's norm takes one value at a time.
  if (values.is_cpu()) return values.amax(dims, keepdim).maximum(values.amin(dims, keepdim).neg_());
  return at::linalg_vector_norm(values, INFINITY, dims, keepdim);
}

at::Tensor units_of(const at::Tensor& values) {
  return power_of_two_below(peaks_of(values, 1, /*keepdim=*/true),
                            format_of(values).smallest_normal());
}

at::Tensor round_under_scale(const at::Tensor& values, Format format) {
  const at::Tensor units = units_of(values);
  const double top = std::ldexp(1.0, std::min(format.max_exponent() - 1, 64));
  return round_values(values.div(units).mul_(top), format).div_(top).mul_(units);
}

std::optional<Format> reduced_format(at::Device device, at::Float32Op operation) {
  const auto backend = device.is_cpu() ? at::Float32Backend::MKLDNN : at::Float32Backend::CUDA;
  const at::Float32Precision allowed = at::globalContext().float32Precision(backend, operation);
  constexpr Format kTf32{8, 10};
  if (allowed == at::Float32Precision::TF32) return kTf32;
  return allowed == at::Float32Precision::BF16 ? std::optional(kBf16) : std::nullopt;
}

at::Tensor exact_matmul(const at::Tensor& a, const at::Tensor& b) {
  const bool single = c10::toRealValueType(a.scalar_type()) == at::kFloat;
  if (!single || !reduced_format(a.device(), at::Float32Op::MATMUL)) return a.matmul(b);
  // Only plain cuBLAS has a switch for one thread, and autograd's products would not be under it.
  if (a.is_cuda() && at::globalContext().blasPreferredBackend() == at::BlasBackend::Cublas &&
      !is_tracked(a) && !is_tracked(b)) {
    const at::NoTF32Guard no_tf32;
    return a.matmul(b);
  }
  const at::ScalarType wide = a.is_complex() ? at::kComplexDouble : at::kDouble;
  return a.to(wide).matmul(b.to(wide)).to(a.scalar_type());
}

at::Tensor to_tensor(const Matrix& matrix) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): from_blob has no read-only form.
  auto* values = const_cast<double*>(matrix.values.data());
  return at::from_blob(values, {matrix.rows, matrix.columns}, at::kDouble).clone();
}

}  // namespace halfwave
