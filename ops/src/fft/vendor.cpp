// The vendor's FFT, kept from overflowing on the way to a result that fits.
#include <ATen/ops/aminmax.h>
#include <ATen/ops/fft_fftn.h>
#include <ATen/ops/fft_ifftn.h>
#include <ATen/ops/fft_irfftn.h>
#include <ATen/ops/fft_rfftn.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>
#include <c10/util/accumulate.h>

#include <numeric>

#include "kernels/core/planning/fft_sizes.h"
#include "ops/src/engines/common/numerics.h"
#include "ops/src/fft/route.h"
#include "ops/src/formats.h"

namespace halfwave::fft {
namespace {

at::DimVector last_dims(int64_t count) {
  at::DimVector dims(count);
  std::iota(dims.begin(), dims.end(), -count);
  return dims;
}

at::Tensor parts_of(const at::Tensor& values) {
  return values.is_complex() ? at::view_as_real(values) : values;
}

// Of the first and the last column, only the part that real rows can have counts. cuFFT leaves
// undefined what it makes of the rest.
void make_hermitian(const at::Tensor& spectrum, int64_t axes, int64_t length) {
  const at::Tensor ends = spectrum.slice(-1, 0, length % 2 == 0 ? length : 1, (length + 1) / 2);
  at::DimVector dims = last_dims(axes);
  dims.pop_back();
  const at::Tensor mirrored =
      dims.empty() ? ends : ends.flip(dims).roll(at::DimVector(dims.size(), 1), dims);
  ends.lerp_(mirrored.conj_physical(), 0.5);
}

}  // namespace

at::Tensor by_vendor(const at::Tensor& input, const Request& request,
                     std::optional<RealRows> rows) {
  const at::DimVector dims = last_dims(request.axes);
  at::DimVector sizes(request.sizes(input));
  if (rows) sizes.back() = rows->length;
  const auto transform = [&](at::Tensor data, Norm norm) {
    const char* const name = std::array{"backward", "ortho", "forward"}[static_cast<int>(norm)];
    if (!rows) return (request.inverse ? at::fft_ifftn : at::fft_fftn)(data, sizes, dims, name);
    if (!request.inverse) {
      data = at::fft_rfftn(data, sizes, dims, name);
      if (rows->adjoint) doubled_columns(data, rows->length).mul_(2);
      return data;
    }
    if ((rows->adjoint || !data.is_cpu()) && data.is_alias_of(input)) data = data.clone();
    if (rows->adjoint) doubled_columns(data, rows->length).mul_(0.5);
    if (!data.is_cpu()) make_hermitian(data, request.axes, rows->length);
    return at::fft_irfftn(data, sizes, dims, name);
  };
  const double scale = request.scale(c10::multiply_integers(sizes));
  // The sums of a plain complex transform are means of its results. Others can be far larger.
  const auto is_smooth = [](int64_t size) { return smooth_fft_size(size) == size; };
  if (scale == 1 && !rows && std::ranges::all_of(sizes, is_smooth))
    return transform(input, request.norm);

  // Scaling last could overflow a loud item's sums, and scaling first underflow a quiet item.
  constexpr double kRoom = 0x1p-32;
  const at::Tensor parts = parts_of(input);
  const double loud = std::sqrt(format_of(parts).largest());
  if (input.is_cpu()) {
    const auto [least, most] = at::aminmax(parts);
    if (most.maximum(least.neg()).item<double>() < loud) return transform(input, request.norm);
  }
  const at::Tensor peaks = peaks_of(parts, last_dims(request.axes + int{input.is_complex()}), true);
  const at::Tensor first = at::ones_like(peaks).masked_fill_(peaks.gt(loud), kRoom);
  const at::Tensor scaled = parts.mul(first).contiguous();
  at::Tensor result = transform(input.is_complex() ? at::view_as_complex(scaled) : scaled,
                                request.inverse ? Norm::kForward : Norm::kBackward);
  at::DimVector each(input.sizes().slice(0, input.dim() - request.axes));
  each.append(request.axes + int{result.is_complex()}, 1);
  parts_of(result).mul_(first.reciprocal().mul_(scale).view(each));
  return result;
}

}  // namespace halfwave::fft
