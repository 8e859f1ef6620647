// The fft operator, its derivative, and the public functions.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/real.h>
#include <halfwave/fft.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "kernels/core/lru_cache.h"
#include "ops/src/fft/route.h"
#include "ops/src/gpu.h"
#include "ops/src/operators.h"
#include "ops/src/tracking.h"

namespace halfwave::fft {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

at::Tensor meta(const at::Tensor& input, int64_t axes, bool inverse, std::string_view norm,
                std::string_view precision) {
  Request::checked(input, axes, inverse, norm, precision);
  return input.new_empty_symint(input.sym_sizes(), result_dtype(input));
}

at::Tensor kernel(const at::Tensor& input, int64_t axes, bool inverse, std::string_view norm,
                  std::string_view precision) {
  if (input.numel() == 0) return meta(input, axes, inverse, norm, precision);
  const Request request = Request::checked(input, axes, inverse, norm, precision);
  const std::shared_ptr<const Route> route = route_of(input, request);
  const at::Tensor samples = input.to(result_dtype(input));
  if (route->engine == Route::kTensorCores && samples.scalar_type() != at::kComplexDouble)
    return on_tensor_cores(samples, request, route->passes);
  return with_aten(samples, request, *route);
}

at::Tensor dispatch(const at::Tensor& input, int64_t axes, bool inverse, std::string_view norm,
                    std::string_view precision) {
  return call_operator<kernel>("halfwave::fft", input, axes, inverse, norm, precision);
}

// The adjoint is the transform the other way, with the same scale. No tensor is saved.
struct Fft : torch::autograd::Function<Fft> {
  static constexpr bool is_traceable = true;

  static at::Tensor forward(AutogradContext* context, const at::Tensor& input, int64_t axes,
                            bool inverse, std::string_view norm, std::string_view precision) {
    auto& saved = context->saved_data;
    saved["axes"] = axes;
    saved["inverse"] = !inverse;
    saved["norm"] = norm == "ortho" ? "ortho" : norm == "forward" ? "backward" : "forward";
    saved["precision"] = precision;
    saved["complex"] = input.is_complex();
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return dispatch(input, axes, inverse, norm, precision);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    auto& saved = context->saved_data;
    const at::Tensor gradient =
        dispatch(gradients[0], saved["axes"].toInt(), saved["inverse"].toBool(),
                 saved["norm"].toStringView(), saved["precision"].toStringView());
    return {saved["complex"].toBool() ? gradient : at::real(gradient), {}, {}, {}, {}};
  }
};

at::Tensor with_autograd(const at::Tensor& input, int64_t axes, bool inverse, std::string_view norm,
                         std::string_view precision) {
  if (is_tracked(input)) return Fft::apply(input, axes, inverse, norm, precision);
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return dispatch(input, axes, inverse, norm, precision);
}

std::tuple<std::string, std::string, FftRadices> explain_fields(const at::Tensor& input,
                                                                int64_t axes,
                                                                std::string_view precision) {
  const auto [engine, format, radices] =
      explain(input, axes, FftOptions().precision(std::string(precision)));
  return {engine, format, radices};
}

// These two let the benchmark time the radices that the planner passed over.
std::vector<FftRadices> choices(const at::Tensor& input) {
  Request::checked(input, 1, false, "backward", "fp16");
  const Device device = gpu::describe(input.device());
  return fft_choices(input.size(-1), 1, device.has_tensor_cores() ? device : kH100);
}

at::Tensor with_radices(const at::Tensor& input, const FftRadices& radices) {
  const Request request = Request::checked(input, 1, false, "backward", "fp16");
  const Device device = gpu::describe(input.device());
  TORCH_CHECK_VALUE(input.is_cuda() && device.has_tensor_cores() && input.numel() > 0 &&
                        input.scalar_type() == at::kComplexHalf,
                    "input must be complex32, not empty, and on a GPU with tensor cores");
  using Passes = std::vector<FftPass>;
  static LruCache<std::pair<Device, FftRadices>, Passes> cache(64);
  const Passes passes = *cache.get({device, radices}, false, [&] {
    return std::make_shared<Passes>(fft_passes({&radices, 1}, {}, device));
  });
  TORCH_CHECK_VALUE(!passes.empty() && passes[0].points() * passes[0].later == input.size(-1),
                    "the radices' product must be the length, ", input.size(-1));
  return on_tensor_cores(input, request, passes);
}

}  // namespace

at::Tensor fft(const at::Tensor& input, const FftOptions& options) {
  return dispatch(input, 1, false, options.norm(), options.precision());
}

at::Tensor ifft(const at::Tensor& input, const FftOptions& options) {
  return dispatch(input, 1, true, options.norm(), options.precision());
}

at::Tensor fft2(const at::Tensor& input, const FftOptions& options) {
  return dispatch(input, 2, false, options.norm(), options.precision());
}

at::Tensor ifft2(const at::Tensor& input, const FftOptions& options) {
  return dispatch(input, 2, true, options.norm(), options.precision());
}

Explanation explain(const at::Tensor& input, int64_t axes, const FftOptions& options) {
  const std::shared_ptr<const Route> route =
      route_of(input, Request::checked(input, axes, false, options.norm(), options.precision()));
  Explanation explanation{"fused", route->precision.name(), {}};
  for (const FftRadices& axis : route->axes) {
    explanation.radices.insert(explanation.radices.end(), axis.begin(), axis.end());
    if (axis.size() > 1) explanation.engine = "staged";
  }
  if (route->engine != Route::kTensorCores)
    explanation.engine = route->engine == Route::kVendor ? "vendor" : "simulated";
  return explanation;
}

TORCH_LIBRARY_FRAGMENT(halfwave, library) {
  library.def("fft(Tensor input, int axes, bool inverse, str norm, str precision) -> Tensor",
              {at::Tag::pt2_compliant_tag});
  library.impl("fft", c10::DispatchKey::CompositeExplicitAutograd, TORCH_FN(kernel));
  library.impl("fft", c10::DispatchKey::Meta, TORCH_FN(meta));
  library.impl("fft", c10::DispatchKey::Autograd, TORCH_FN(with_autograd));
  library.def("fft_explain(Tensor input, int axes, str precision) -> (str, str, int[][])",
              TORCH_FN(explain_fields));
  library.def("_fft_choices(Tensor input) -> int[][][]", TORCH_FN(choices));
  library.def("_fft_with_radices(Tensor input, int[][] radices) -> Tensor");
  library.impl("_fft_with_radices", c10::DispatchKey::CompositeExplicitAutograd,
               TORCH_FN(with_radices));
  library.impl("_fft_with_radices", c10::DispatchKey::Meta,
               [](const at::Tensor& input, const FftRadices& /*radices*/) {
                 return meta(input, 1, false, "backward", "fp16");
               });
}

}  // namespace halfwave::fft
