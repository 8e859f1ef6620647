#include "ops/src/engines/transform.h"

#include <ATen/Context.h>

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

at::Tensor exact_matmul(const at::Tensor& a, const at::Tensor& b) {
  if (a.is_cpu() && a.scalar_type() == at::kFloat) {
    // oneDNN has no switch for one thread, as cuBLAS has.
    const auto precision =
        at::globalContext().float32Precision(at::Float32Backend::MKLDNN, at::Float32Op::MATMUL);
    if (precision == at::Float32Precision::TF32 || precision == at::Float32Precision::BF16) {
      return a.to(at::kDouble).matmul(b.to(at::kDouble)).to(at::kFloat);
    }
  }
  const at::NoTF32Guard no_tf32;
  return a.matmul(b);
}

}  // namespace halfwave
