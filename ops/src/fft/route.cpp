#include "ops/src/fft/route.h"

#include <algorithm>
#include <cmath>

#include "kernels/core/lru_cache.h"
#include "ops/src/fallback.h"
#include "ops/src/gpu.h"

namespace halfwave::fft {
namespace {

constexpr int64_t kCachedRoutes = 1024;

struct Key {
  Device device;
  int64_t width = 1;
  int64_t height = 1;
  at::ScalarType dtype = at::kComplexFloat;
  std::optional<Format> precision;

  auto operator<=>(const Key&) const = default;
};

// Empty unless both lengths have small factors.
std::vector<FftRadices> quickest_radices(const Key& key) {
  const Device& device = key.device.has_tensor_cores() ? key.device : kH100;
  const std::vector<FftRadices> across = fft_choices(key.width, 1, device);
  const std::vector<FftRadices> down = fft_choices(key.height, key.width, device);
  if (across.empty() || down.empty() || key.width * key.height == 1) return {};
  return {across.front(), down.front()};
}

Route make_route(const Key& key) {
  const bool doubles = key.dtype == at::kComplexDouble;
  const bool halves = key.dtype == at::kComplexHalf;
  const Format wide = doubles ? kFp64 : kFp32;
  const bool has_kernels = key.device.has_tensor_cores();
  const Format precision = key.precision.value_or(halves && has_kernels ? kFp16 : wide);
  if (precision == kFp32 || precision == kFp64) return {Route::kVendor, precision, {}, {}};

  const std::vector<FftRadices> axes = quickest_radices(key);
  if (axes.empty()) return {Route::kVendor, key.precision.value_or(wide), {}, {}};
  if (!has_kernels || (precision != kFp16 && precision != kBf16))
    return {Route::kSimulated, precision, axes, {}};
  const Scalar data = halves ? Scalar::kFp16 : Scalar::kFp32;
  const Scalar operand = precision == kFp16 ? Scalar::kFp16 : Scalar::kBf16;
  return {Route::kTensorCores, precision, axes,
          fft_passes(axes, {data, operand, data}, key.device)};
}

}  // namespace

Request Request::checked(const at::Tensor& input, int64_t axes, bool inverse, std::string_view norm,
                         std::string_view precision) {
  TORCH_CHECK_VALUE(axes == 1 || axes == 2, "axes must be 1 or 2, but is ", axes);
  TORCH_CHECK_VALUE(input.dim() >= axes, "input must have at least ", axes,
                    axes == 1 ? " axis" : " axes", ", but has ", input.dim());
  for (int64_t axis = -axes; axis < 0; ++axis) {
    TORCH_CHECK_VALUE(input.sym_size(axis) > 0,
                      "a transformed axis must not be empty, but input has the sizes ",
                      input.sym_sizes());
  }
  TORCH_CHECK_VALUE(norm == "backward" || norm == "ortho" || norm == "forward",
                    "norm must be 'backward', 'ortho' or 'forward', but got '", norm, "'");
  const std::optional<Format> format = parse_format(precision);
  TORCH_CHECK_VALUE(format || precision == "auto", "precision must be 'auto', ", kFormatNames,
                    ", but got '", precision, "'");
  const Norm unless_ortho = norm == "backward" ? Norm::kBackward : Norm::kForward;
  return {axes, inverse, norm == "ortho" ? Norm::kOrtho : unless_ortho, format};
}

double Request::scale(int64_t points) const {
  if (norm == Norm::kOrtho) return 1 / std::sqrt(points);
  return (norm == Norm::kBackward) == inverse ? 1 / static_cast<double>(points) : 1;
}

at::ScalarType result_dtype(const at::Tensor& input) {
  if (input.is_complex()) return input.scalar_type();
  return input.scalar_type() == at::kDouble ? at::kComplexDouble : at::kComplexFloat;
}

std::shared_ptr<const Route> route_of(const at::Tensor& input, const Request& request) {
  static LruCache<Key, Route> routes(kCachedRoutes);
  const auto route_on = [&](const Device& device) {
    const Key key{device, input.size(-1), request.axes == 2 ? input.size(-2) : 1,
                  result_dtype(input), request.precision};
    return routes.get(key, false, [&] { return std::make_shared<Route>(make_route(key)); });
  };
  const auto loads = [&](const FftPass& pass) {
    return can_launch(fft_call(pass, 0), input.device());
  };
  const auto route = route_on(gpu::describe(input.device()));
  const bool launches = gpu::serves(input.device()) && result_dtype(input) != at::kComplexDouble;
  return !launches || std::ranges::all_of(route->passes, loads) ? route : route_on(kHost);
}

}  // namespace halfwave::fft
