#include "ops/src/engines/dense/units.h"

#include <cmath>

#include "ops/src/engines/common/numerics.h"

namespace halfwave {
namespace {

at::Tensor finite_magnitudes(const at::Tensor& values) { return values.abs().nan_to_num_(0, 0); }

// Puts each size in [2^top, 2^(top + 1)), unless the factor would leave fp32's range.
at::Tensor units_for(const at::Tensor& sizes, int top) {
  return power_of_two_below(sizes.to(at::kDouble).mul(std::ldexp(1.0, -top)), 0x1p-127);
}

}  // namespace

at::Tensor signal_units(const at::Tensor& signal, int64_t groups, const DensePass& pass) {
  return units_for(finite_magnitudes(signal).reshape({signal.size(0), groups, -1}).amax(2),
                   pass.peak_exponent());
}

at::Tensor balanced_units(const at::Tensor& input_units, const at::Tensor& signal_units) {
  return input_units.mul(signal_units).amax(0, /*keepdim=*/true).div(signal_units);
}

at::Tensor filter_units(const at::Tensor& weight, int64_t groups, const DensePass& pass) {
  const at::Tensor norms = finite_magnitudes(weight).flatten(2).sum(2, false, at::kDouble);
  return units_for(norms.unflatten(0, {groups, -1}).sum(pass.backward ? 1 : 2), kFilterBits - 1);
}

}  // namespace halfwave
