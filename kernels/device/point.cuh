// One complex number.
#pragma once

#include "kernels/device/ptx.cuh"

namespace halfwave {

template <class Real>
struct alignas(2 * sizeof(Real)) Point {
  Real re;
  Real im;

  HW_INLINE Point operator+(Point z) const { return {re + z.re, im + z.im}; }
  HW_INLINE Point operator-(Point z) const { return {re - z.re, im - z.im}; }
  HW_INLINE Point operator*(Real factor) const { return {re * factor, im * factor}; }
  HW_INLINE Point operator*(Point z) const {
    return {re * z.re - im * z.im, re * z.im + im * z.re};
  }
  HW_INLINE Point conjugate() const { return {re, -im}; }
  HW_INLINE Point times_i() const { return {-im, re}; }
};

// sum + x y, or sum + x conj(y)
template <bool Conjugate, class Real>
HW_INLINE Point<Real> add_product(Point<Real> sum, Point<Real> x, Point<Real> y) {
  const Real im = Conjugate ? -y.im : y.im;
  return {sum.re + x.re * y.re - x.im * im, sum.im + x.im * y.re + x.re * im};
}

// sum + |z|^2
template <class Real>
HW_INLINE Real add_energy(Real sum, Point<Real> z) {
  return sum + z.re * z.re + z.im * z.im;
}

}  // namespace halfwave
