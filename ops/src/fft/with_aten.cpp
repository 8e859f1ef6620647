// The FFT by ATen's operators: the vendor's, and the kernel's stages simulated in any format.
#include <ATen/ops/aminmax.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/fft_fftn.h>
#include <ATen/ops/fft_ifftn.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/polar.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>
#include <c10/util/accumulate.h>

#include <numbers>

#include "ops/src/engines/common/numerics.h"
#include "ops/src/fft/route.h"
#include "ops/src/formats.h"

namespace halfwave::fft {
namespace {

// Of real [items, ...]: for each item, a power of two just below its peak.
at::Tensor units_of(const at::Tensor& parts) {
  return power_of_two_below(parts.abs().amax(1, true), format_of(parts).smallest_normal());
}

at::Tensor parts_of(const at::Tensor& items) {
  return at::view_as_real(items.contiguous()).view({items.size(0), -1});
}

at::Tensor complex_like(const at::Tensor& parts, const at::Tensor& items) {
  return at::view_as_complex(parts.view({-1, 2})).view(items.sizes());
}

// Each item is rounded under a scale of its own, which puts its peak high in the format's range.
at::Tensor rounded(const at::Tensor& items, Format format) {
  const at::Tensor parts = parts_of(items);
  const at::Tensor units = units_of(parts);
  const double top = std::ldexp(1.0, std::min(format.max_exponent() - 1, 64));
  return complex_like(round_values(parts.div(units).mul_(top), format).div_(top).mul_(units),
                      items);
}

class Simulation {
 public:
  Simulation(Format format, bool inverse) : format_(format), inverse_(inverse) {}

  // This and the functions below transform the `points` of [items, outer, points, inner].
  [[nodiscard]] at::Tensor axis(const at::Tensor& data, const FftRadices& passes) const {
    std::vector<int64_t> sizes;
    for (const auto& radices : passes) sizes.push_back(c10::multiply_integers(radices));
    return stockham(data, sizes, [&](const at::Tensor& columns, size_t pass) {
      return stockham(columns, passes[pass],
                      [&](const at::Tensor& points, size_t /*stage*/) { return stage(points); });
    });
  }

 private:
  template <class Transform>
  at::Tensor stockham(at::Tensor data, const std::vector<int64_t>& factors,
                      const Transform& transform) const {
    const at::DimVector sizes(data.sizes());
    int64_t later = sizes[2];
    for (size_t i = 0; i < factors.size(); ++i) {
      later /= factors[i];
      data = transform(data.reshape({sizes[0], sizes[1], factors[i], -1}), i)
                 .reshape({sizes[0], sizes[1], factors[i], later, -1});
      if (later > 1) {
        const at::Tensor twiddles = roots(factors[i], later, factors[i] * later, data.device());
        data = data.mul(twiddles.to(data.scalar_type()).unsqueeze(-1)).transpose(2, 3);
      }
    }
    return data.reshape(sizes);
  }

  [[nodiscard]] at::Tensor stage(const at::Tensor& data) const {
    const int64_t radix = data.size(2);
    const at::Tensor exact = at::view_as_real(roots(radix, radix, radix, data.device()));
    const at::Tensor table = at::view_as_complex(round_values(exact, format_));
    return exact_matmul(rounded(data.transpose(2, 3), format_), table.to(data.scalar_type()))
        .transpose(2, 3);
  }

  [[nodiscard]] at::Tensor roots(int64_t rows, int64_t columns, int64_t fft_size,
                                 at::Device device) const {
    const auto options = at::dtype(at::kDouble).device(device);
    const at::Tensor angles = at::arange(rows, options)
                                  .outer(at::arange(columns, options))
                                  .remainder_(fft_size)
                                  .mul_((inverse_ ? 2 : -2) * std::numbers::pi / fft_size);
    return at::polar(at::ones_like(angles), angles);
  }

  Format format_;
  bool inverse_;
};

at::Tensor by_vendor(const at::Tensor& planes, const Request& request) {
  constexpr std::array<int64_t, 2> kAxes{-2, -1};
  const at::IntArrayRef axes = at::IntArrayRef(kAxes).slice(2 - request.axes);
  const auto unscaled = [&](const at::Tensor& data) {
    return request.inverse ? at::fft_ifftn(data, std::nullopt, axes, "forward")
                           : at::fft_fftn(data, std::nullopt, axes, "backward");
  };
  const int64_t points = planes.size(-1) * (request.axes == 2 ? planes.size(-2) : 1);
  const double scale = request.scale(points);
  if (scale == 1) return unscaled(planes);
  // Scaling last could overflow a loud item's sums, and scaling first underflow a quiet item.
  const at::Tensor parts = at::view_as_real(planes);
  const double loud = std::sqrt(format_of(parts).largest());
  if (planes.is_cpu()) {
    const auto [least, most] = at::aminmax(parts);
    if (most.maximum(least.neg()).item<double>() < loud) return unscaled(planes).mul_(scale);
  }
  constexpr std::array<int64_t, 3> kItem{-3, -2, -1};
  const at::Tensor peaks =
      at::linalg_vector_norm(parts, INFINITY, at::IntArrayRef(kItem).slice(2 - request.axes), true);
  const at::Tensor first = at::ones_like(peaks).masked_fill_(peaks.gt(loud), scale);
  at::Tensor result = unscaled(at::view_as_complex(parts.mul(first).contiguous()));
  at::view_as_real(result).mul_(first.reciprocal().mul_(scale));
  return result;
}

}  // namespace

at::Tensor with_aten(const at::Tensor& input, const Request& request, const Route& route) {
  const Format format = route.precision;
  const at::ScalarType sums = format.fits_in(kFp32) ? at::kComplexFloat : at::kComplexDouble;
  const at::ScalarType wide = input.scalar_type() == at::kComplexDouble ? at::kComplexDouble : sums;
  const bool rounds = format != kFp32 && format != kFp64;
  if (!rounds && wide == sums)
    return by_vendor(input.to(sums), request).to(input.scalar_type()).contiguous();

  // Each item is brought to a peak near 1, where `sums` holds it and all of its partial sums.
  const int64_t width = input.size(-1);
  const int64_t height = request.axes == 2 ? input.size(-2) : 1;
  const at::Tensor items = input.to(wide).reshape({-1, height, width});
  const at::Tensor parts = parts_of(items);
  const at::Tensor units = units_of(parts);
  at::Tensor data = complex_like(parts.div(units), items).to(sums);
  if (route.engine == Route::kTensorCores) {
    data = on_tensor_cores(data, request, route.passes);
  } else if (route.engine == Route::kSimulated) {
    const Simulation simulation(format, request.inverse);
    data = simulation.axis(data.unsqueeze(3), route.axes[0]);
    data = simulation.axis(data.reshape({-1, 1, height, width}), route.axes[1])
               .mul(request.scale(height * width));
  } else {
    data = by_vendor(rounds ? rounded(data, format) : data, request);
  }
  return complex_like(parts_of(data.to(wide)).mul(units), input).to(input.scalar_type());
}

}  // namespace halfwave::fft
