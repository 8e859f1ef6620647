#include "ops/src/fft/route.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/core/lru_cache.h"
#include "ops/src/fallback.h"
#include "ops/src/gpu.h"

namespace halfwave::fft {
namespace {

constexpr int64_t kCachedRoutes = 1024;
constexpr int64_t kLongestMatrix = 1024;

struct Key {
  Device device;
  int64_t width = 1;
  int64_t height = 1;  // 0 if there are more axes.
  at::ScalarType dtype = at::kComplexFloat;
  std::optional<Format> precision;

  auto operator<=>(const Key&) const = default;
};

// Empty unless both lengths have small factors.
std::vector<FftRadices> quickest_radices(const Key& key) {
  if (key.height == 0) return {};
  const Device& device = key.device.has_tensor_cores() ? key.device : kH200;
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
  const bool on_kernels = has_kernels && is_16_bit(precision);
  if (axes.empty() && key.precision && key.height == 1 && key.width > 1 &&
      key.width <= kLongestMatrix)
    return {on_kernels ? Route::kMatrix : Route::kSimulated, precision, {{{key.width}}, {}}, {}};
  if (axes.empty()) {
    const bool has_chirp = key.width > 1 && chirp_size(key.width) <= kMostFftPoints;
    const Route::Engine named = key.height != 1 ? Route::kByAxis
                                : has_chirp     ? Route::kChirp
                                                : Route::kVendor;
    return {key.precision ? named : Route::kVendor, key.precision.value_or(wide), {}, {}};
  }
  if (!on_kernels) return {Route::kSimulated, precision, axes, {}};
  const Scalar data = halves ? Scalar::kFp16 : Scalar::kFp32;
  const Scalar operand = precision == kFp16 ? Scalar::kFp16 : Scalar::kBf16;
  return {Route::kTensorCores, precision, axes,
          fft_passes(axes, {data, operand, data}, key.device)};
}

}  // namespace

std::optional<Format> checked_precision(std::string_view precision) {
  const std::optional<Format> format = parse_format(precision);
  TORCH_CHECK_VALUE(format || precision == "auto", "precision must be 'auto', ", kFormatNames,
                    ", but got '", precision, "'");
  return format;
}

Request Request::checked(const at::Tensor& input, int64_t axes, bool inverse, std::string_view norm,
                         std::string_view precision) {
  TORCH_CHECK_VALUE(axes >= 1, "axes must be positive, but is ", axes);
  TORCH_CHECK_VALUE(input.dim() >= axes, "input must have at least ", axes,
                    axes == 1 ? " axis" : " axes", ", but has ", input.dim());
  for (int64_t axis = -axes; axis < 0; ++axis) {
    TORCH_CHECK_VALUE(input.sym_size(axis) > 0,
                      "a transformed axis must not be empty, but input has the sizes ",
                      input.sym_sizes());
  }
  TORCH_CHECK_VALUE(norm == "backward" || norm == "ortho" || norm == "forward",
                    "Invalid normalization mode: \"", norm,
                    "\". norm must be 'backward', 'ortho' or 'forward'");
  const Norm unless_ortho = norm == "backward" ? Norm::kBackward : Norm::kForward;
  return {axes, inverse, norm == "ortho" ? Norm::kOrtho : unless_ortho,
          checked_precision(precision)};
}

double Request::scale(int64_t points) const {
  if (norm == Norm::kOrtho) return 1 / std::sqrt(points);
  return (norm == Norm::kBackward) == inverse ? 1 / static_cast<double>(points) : 1;
}

at::ScalarType result_dtype(const at::Tensor& input) {
  if (input.is_complex()) return input.scalar_type();
  return input.scalar_type() == at::kDouble ? at::kComplexDouble : at::kComplexFloat;
}

std::shared_ptr<const Route> route_of(const at::Tensor& input, at::IntArrayRef sizes,
                                      std::optional<Format> precision) {
  static LruCache<Key, Route> routes(kCachedRoutes);
  const int64_t height = sizes.size() > 2 ? 0 : sizes.size() == 2 ? sizes[0] : 1;
  const auto route_on = [&](const Device& device) {
    const Key key{device, sizes.back(), height, result_dtype(input), precision};
    return routes.get(key, false, [&] { return std::make_shared<Route>(make_route(key)); });
  };
  const auto loads = [&](const FftPass& pass) {
    return can_launch(fft_call(pass, 0), input.device());
  };
  const auto route = route_on(gpu::describe(input.device()));
  const bool launches = gpu::serves(input.device()) && result_dtype(input) != at::kComplexDouble;
  return !launches || std::ranges::all_of(route->passes, loads) ? route : route_on(kHost);
}

Explanation explain_complex(const at::Tensor& input, at::IntArrayRef sizes,
                            std::optional<Format> precision) {
  const std::shared_ptr<const Route> route = route_of(input, sizes, precision);
  Explanation all{
      route->engine == Route::kVendor ? "vendor" : "fused", route->precision.name(), {}};
  const auto add = [&](const FftRadices& axis, const std::string& engine) {
    all.radices.insert(all.radices.end(), axis.begin(), axis.end());
    if (engine == "simulated" || engine == "staged") all.engine = engine;
  };
  for (const FftRadices& axis : route->axes)
    add(axis, route->engine == Route::kSimulated ? "simulated" : axis.size() > 1 ? "staged" : "");
  if (route->engine == Route::kChirp) {
    const Explanation each = explain_complex(input, chirp_size(sizes.back()), precision);
    for (int way = 0; way < 2; ++way)
      add(each.radices, each.engine == "fused" ? "staged" : each.engine);
  }
  for (auto axis = std::ssize(sizes) - 1; axis >= 0 && route->engine == Route::kByAxis; --axis) {
    const Explanation own = explain_complex(input, sizes[axis], precision);
    add(own.radices, own.engine);
  }
  return all;
}

int64_t chirp_size(int64_t length) {
  const auto power = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length - 1));
  return power / 4 * 3 >= 2 * length - 1 ? power / 4 * 3 : power;
}

at::Tensor complex_transform(const at::Tensor& input, const Request& request) {
  const auto route = route_of(input, request.sizes(input), request.precision);
  if (route->engine == Route::kTensorCores && input.scalar_type() != at::kComplexDouble)
    return on_tensor_cores(input, request, route->passes);
  return with_aten(input, request, *route);
}

}  // namespace halfwave::fft
