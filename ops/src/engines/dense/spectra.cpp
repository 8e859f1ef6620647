#include "ops/src/engines/dense/engine.h"

#include <ATen/ops/complex.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>

#include <cmath>
#include <tuple>

#include "ops/src/engines/common/lasting.h"
#include "ops/src/engines/common/numerics.h"
#include "ops/src/formats.h"

namespace halfwave {
namespace {

std::vector<at::Tensor> tables_of(const DenseLayout& layout, Format precision, at::Device device) {
  static auto& cache = *new TableCache<std::tuple<DenseLayout, Format>>;
  return cache.get({layout, precision}, device, [&] {
    DenseMatrices matrices(layout);
    const auto table = [&](const Matrix& matrix) {
      return to_tensor(halfwave::rounded(matrix, precision)).to(at::kFloat);
    };
    const at::Tensor twiddles = at::from_blob(matrices.twiddles.data(),
                                              {std::ssize(matrices.twiddles)}, at::kComplexDouble);
    return std::array{table(matrices.rows), table(matrices.columns),
                      twiddles.to(at::kComplexFloat)};
  });
}

// The real and the imaginary rows, or columns, of a matrix that has them in turn.
std::array<at::Tensor, 2> parts(const at::Tensor& matrix, int64_t dim) {
  return {matrix.slice(dim, 0, {}, 2), matrix.slice(dim, 1, {}, 2)};
}

at::Tensor in_turn(const at::Tensor& first, const at::Tensor& second, int64_t dim) {
  return at::stack({first, second}, dim).flatten(dim - 1, dim);
}

at::Tensor finite_magnitudes(const at::Tensor& values) { return values.abs().nan_to_num_(0, 0); }

// Puts each size in [2^top, 2^(top + 1)), unless the factor would leave fp32's range.
at::Tensor units_for(const at::Tensor& sizes, int top) {
  return power_of_two_below(sizes.to(at::kDouble).mul(std::ldexp(1.0, -top)), 0x1p-127);
}

}  // namespace

SimulatedSpectra::SimulatedSpectra(const DenseLayout& layout, int64_t samples, Format precision,
                                   at::Device device)
    : layout_(layout), samples_(samples), precision_(precision) {
  const std::vector<at::Tensor> tables = tables_of(layout, precision, device);
  rows_ = tables[0];
  columns_ = tables[1];
  twiddles_ = tables[2];
}

at::Tensor SimulatedSpectra::fft(const at::Tensor& samples) const {
  at::Tensor planes = samples;
  if (layout_.spacing > 0) {
    at::DimVector sizes(samples.sizes());
    sizes.back() = layout_.rows.count * layout_.columns.count;
    planes = samples.new_zeros(sizes);
    planes.slice(-1, 0, samples_ * layout_.spacing, layout_.spacing).copy_(samples);
    planes = planes.unflatten(-1, {-1, layout_.columns.count});
  }
  const at::Tensor half = twiddled(exact_matmul(rows_, round_values(planes, precision_)), false);
  const auto [real, imaginary] =
      parts(exact_matmul(round_values(half, precision_), columns_.t()), -2);
  const auto [a, b] = parts(real, -1);
  const auto [c, d] = parts(imaginary, -1);
  const at::Tensor numbers = at::stack({a.sub(d), c.add(b), a.add(d), c.sub(b)}, -1);
  return rounded(at::view_as_complex(numbers.flatten(-3).unflatten(-1, {-1, 2})));
}

at::Tensor SimulatedSpectra::ifft(const at::Tensor& spectra) const {
  const std::vector<at::Tensor> z =
      at::view_as_real(spectra).flatten(-2).unflatten(-1, {layout_.fft_rows / 2, -1, 4}).unbind(-1);
  const at::Tensor joined = in_turn(in_turn(z[0].add(z[2]), z[1].sub(z[3]), -1),
                                    in_turn(z[1].add(z[3]), z[2].sub(z[0]), -1), -2);
  const at::Tensor half = twiddled(exact_matmul(round_values(joined, precision_), columns_), true);
  at::Tensor planes = exact_matmul(rows_.t(), round_values(half, precision_));
  if (layout_.spacing == 0) return planes;
  return planes.flatten(-2).slice(-1, 0, samples_ * layout_.spacing, layout_.spacing);
}

at::Tensor SimulatedSpectra::rounded(const at::Tensor& spectra) const {
  return at::view_as_complex(round_values(at::view_as_real(spectra), precision_));
}

at::Tensor SimulatedSpectra::twiddled(const at::Tensor& half, bool inverse) const {
  if (layout_.spacing == 0) return half;
  const auto [real, imaginary] = parts(half, -2);
  const at::Tensor factors = twiddles_.view({-1, layout_.fft_columns});
  const at::Tensor turned =
      at::view_as_real(at::complex(real, imaginary).mul(inverse ? factors.conj() : factors));
  return in_turn(turned.select(-1, 0), turned.select(-1, 1), -2);
}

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
