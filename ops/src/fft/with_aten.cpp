// The complex FFT by ATen's operators: the kernel's stages simulated in any format, and the routes
// that are made of other transforms.
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/fft_fft.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/polar.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>
#include <c10/util/accumulate.h>

#include <numbers>
#include <utility>

#include "ops/src/engines/common/lasting.h"
#include "ops/src/engines/common/numerics.h"
#include "ops/src/fft/route.h"
#include "ops/src/formats.h"

namespace halfwave::fft {
namespace {

at::Tensor parts_of(const at::Tensor& items) {
  return at::view_as_real(items.contiguous()).view({items.size(0), -1});
}

at::Tensor complex_like(const at::Tensor& parts, const at::Tensor& items) {
  return at::view_as_complex(parts.view({-1, 2})).view(items.sizes());
}

at::Tensor rounded(const at::Tensor& items, Format format) {
  return complex_like(round_under_scale(parts_of(items), format), items);
}

at::Tensor roots(int64_t rows, int64_t columns, int64_t fft_size, bool inverse, at::Device device) {
  const auto options = at::dtype(at::kDouble).device(device);
  const at::Tensor angles = at::arange(rows, options)
                                .outer(at::arange(columns, options))
                                .remainder_(fft_size)
                                .mul_((inverse ? 2 : -2) * std::numbers::pi / fft_size);
  return at::polar(at::ones_like(angles), angles);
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
        const at::Tensor twiddles =
            roots(factors[i], later, factors[i] * later, inverse_, data.device());
        data = data.mul(twiddles.to(data.scalar_type()).unsqueeze(-1)).transpose(2, 3);
      }
    }
    return data.reshape(sizes);
  }

  [[nodiscard]] at::Tensor stage(const at::Tensor& data) const {
    const int64_t radix = data.size(2);
    const at::Tensor exact = at::view_as_real(roots(radix, radix, radix, inverse_, data.device()));
    const at::Tensor table = at::view_as_complex(round_values(exact, format_));
    return exact_matmul(rounded(data.transpose(2, 3), format_), table.to(data.scalar_type()))
        .transpose(2, 3);
  }

  Format format_;
  bool inverse_;
};

// Of lines whose peaks are near 1. The matrix is real, and padded for cuBLAS's quickest kernels.
at::Tensor by_matrix(const at::Tensor& lines, const Request& request, at::ScalarType operand) {
  constexpr double kTop = 0x1p14;
  const int64_t length = lines.size(-1);
  const int64_t spare = round_up(2 * length, 8) - 2 * length;
  static auto& cache = *new TableCache<std::tuple<int64_t, bool, at::ScalarType>>();
  const at::Tensor table = cache.get({length, request.inverse, operand}, lines.device(), [&] {
    const at::Tensor exact = roots(length, length, length, request.inverse, at::kCPU);
    const at::Tensor rows =
        at::view_as_real(at::stack({exact, exact.mul(c10::complex<double>(0, 1))}, 1));
    const at::Tensor matrix = round_values(rows.view({2 * length, -1}), format_of(operand));
    return std::vector{at::constant_pad_nd(matrix, {0, spare, 0, spare}).to(operand)};
  })[0];
  const at::Tensor operands = lines.new_zeros({lines.size(0), table.size(0)}, operand);
  at::Tensor own = operands.narrow(1, 0, 2 * length);
  at::mul_out(own, parts_of(lines), lines.new_full({}, kTop, at::kFloat));
  const at::Tensor sums = at::mm(operands, table, at::kFloat).narrow(1, 0, 2 * length);
  return complex_like(sums.mul(request.scale(length) / kTop), lines);
}

// Bluestein's: 2 n k = n² + k² - (k - n)², so a DFT is a convolution with a chirp. The chirp's own
// spectrum is a table, and is made in fp64.
at::Tensor by_chirp(const at::Tensor& lines, const Request& request) {
  const int64_t length = lines.size(-1);
  const int64_t size = chirp_size(length);
  const at::Tensor positions = at::arange(size, lines.options().dtype(at::kLong));
  const at::Tensor distances = positions.minimum(positions.neg().add_(size));
  const at::Tensor angles =
      distances.square()
          .remainder_(2 * length)
          .to(at::kDouble)
          .mul_((request.inverse ? 1 : -1) * std::numbers::pi / static_cast<double>(length));
  const at::Tensor chirp = at::polar(distances.lt(length).to(at::kDouble), angles);
  const at::Tensor spectrum = at::fft_fft(chirp.conj_physical()).mul_(request.scale(length));
  const at::Tensor ends = chirp.narrow(0, 0, length).to(lines.scalar_type());

  Request each{1, false, Norm::kOrtho, request.precision};
  at::Tensor data =
      complex_transform(at::constant_pad_nd(lines.mul(ends), {0, size - length}), each);
  each.inverse = true;
  data = complex_transform(data.mul_(spectrum.to(lines.scalar_type())), each);
  return data.narrow(-1, 0, length).mul(ends);
}

at::Tensor by_axis(at::Tensor data, Request request) {
  const int64_t axes = std::exchange(request.axes, 1);
  for (int64_t turn = 0; turn < axes; ++turn)
    data = complex_transform(data, request).movedim(-1, -axes);
  return data;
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
  at::DimVector sizes{-1};
  sizes.append(request.sizes(input).begin(), request.sizes(input).end());
  const at::Tensor items = input.to(wide).reshape(sizes);
  const at::Tensor parts = parts_of(items);
  const at::Tensor units = units_of(parts);
  at::Tensor data = complex_like(parts.div(units), items).to(sums);
  if (route.engine == Route::kTensorCores) {
    data = on_tensor_cores(data, request, route.passes);
  } else if (route.engine == Route::kSimulated) {
    const Simulation simulation(format, request.inverse);
    const int64_t width = input.size(-1);
    const int64_t height = parts.size(1) / (2 * width);
    data = simulation.axis(data.reshape({-1, height, width, 1}), route.axes[0]);
    data = simulation.axis(data.reshape({-1, 1, height, width}), route.axes[1])
               .mul(request.scale(height * width));
  } else if (route.engine == Route::kMatrix) {
    data = by_matrix(data, request, dtype_of(format));
  } else if (route.engine == Route::kChirp) {
    data = by_chirp(data, request);
  } else if (route.engine == Route::kByAxis) {
    data = by_axis(data, request);
  } else {
    data = by_vendor(rounds ? rounded(data, format) : data, request);
  }
  return complex_like(parts_of(data.to(wide)).mul(units), input).to(input.scalar_type());
}

}  // namespace halfwave::fft
