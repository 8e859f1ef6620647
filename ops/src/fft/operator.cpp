// The operators that transform a tensor's last axes, and their derivatives.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/real.h>
#include <halfwave/fft.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "kernels/core/lru_cache.h"
#include "ops/src/fft/operator.h"
#include "ops/src/fft/route.h"
#include "ops/src/gpu.h"
#include "ops/src/operators.h"
#include "ops/src/rehearsal.h"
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
  return complex_transform(input.to(result_dtype(input)),
                           Request::checked(input, axes, inverse, norm, precision));
}

// NOLINTBEGIN(performance-unnecessary-value-param): the dispatcher passes a SymInt by value.

// `length` is that of the real rows.
at::Tensor real_meta(const at::Tensor& input, int64_t axes, bool inverse, std::string_view norm,
                     std::string_view precision, c10::SymInt length, bool /*adjoint*/) {
  Request::checked(input, axes, inverse, norm, precision);
  c10::SymDimVector sizes(input.sym_sizes().begin(), input.sym_sizes().end());
  const c10::SymInt columns = length / 2 + 1;
  TORCH_CHECK_VALUE(length > 0 && sizes.back() == (inverse ? columns : length) &&
                        (inverse || !input.is_complex()),
                    "input ", input.scalar_type(), " ", input.sym_sizes(),
                    " does not suit real rows of length ", length);
  sizes.back() = inverse ? length : columns;
  const at::ScalarType dtype = result_dtype(input);
  return input.new_empty_symint(sizes, inverse ? c10::toRealValueType(dtype) : dtype);
}

at::Tensor real_kernel(const at::Tensor& input, int64_t axes, bool inverse, std::string_view norm,
                       std::string_view precision, c10::SymInt length, bool adjoint) {
  const RealRows rows{length.expect_int(), adjoint};
  const bool suits = input.numel() > 0 && input.dim() > 0 && rows.length > 0 &&
                     (inverse ? input.size(-1) == rows.length / 2 + 1
                              : input.size(-1) == rows.length && !input.is_complex());
  if (!suits) return real_meta(input, axes, inverse, norm, precision, std::move(length), adjoint);
  return real_transform(input, Request::checked(input, axes, inverse, norm, precision), rows);
}

// The adjoint is the transform the other way, with the same scale. No tensor is saved.
struct Fft : torch::autograd::Function<Fft> {
  static constexpr bool is_traceable = true;

  // A length of 0 is for the complex transform.
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input, int64_t axes,
                            bool inverse, std::string_view norm, std::string_view precision,
                            const c10::SymInt& length, bool adjoint) {
    auto& saved = context->saved_data;
    saved["axes"] = axes;
    saved["inverse"] = !inverse;
    saved["norm"] = norm == "ortho" ? "ortho" : norm == "forward" ? "backward" : "forward";
    saved["precision"] = precision;
    saved["length"] = length;
    saved["adjoint"] = !adjoint;
    saved["complex"] = input.is_complex();
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return dispatch(input, axes, inverse, norm, precision, length, adjoint);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    auto& saved = context->saved_data;
    const at::Tensor gradient =
        dispatch(gradients[0], saved["axes"].toInt(), saved["inverse"].toBool(),
                 saved["norm"].toStringView(), saved["precision"].toStringView(),
                 saved["length"].toSymInt(), saved["adjoint"].toBool());
    return {saved["complex"].toBool() ? gradient : at::real(gradient), {}, {}, {}, {}, {}, {}};
  }
};

at::Tensor real_with_autograd(const at::Tensor& input, int64_t axes, bool inverse,
                              std::string_view norm, std::string_view precision, c10::SymInt length,
                              bool adjoint) {
  if (is_tracked(input)) return Fft::apply(input, axes, inverse, norm, precision, length, adjoint);
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return dispatch(input, axes, inverse, norm, precision, length, adjoint);
}

// NOLINTEND(performance-unnecessary-value-param)

at::Tensor with_autograd(const at::Tensor& input, int64_t axes, bool inverse, std::string_view norm,
                         std::string_view precision) {
  return real_with_autograd(input, axes, inverse, norm, precision, 0, false);
}

std::tuple<std::string, std::string, FftRadices> explain_fields(const at::Tensor& input,
                                                                int64_t axes,
                                                                std::string_view precision,
                                                                bool real) {
  const auto [engine, format, radices] =
      explain(input, axes, FftOptions().precision(std::string(precision)), real);
  return {engine, format, radices};
}

// These two let the benchmark time the radices that the planner passed over.
std::vector<FftRadices> choices(const at::Tensor& input) {
  Request::checked(input, 1, false, "backward", "fp16");
  const Device device = gpu::describe(input.device());
  return fft_choices(input.size(-1), 1, device.has_tensor_cores() ? device : kH200);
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

at::Tensor dispatch(const at::Tensor& input, int64_t axes, bool inverse, std::string_view norm,
                    std::string_view precision, const c10::SymInt& length, bool adjoint) {
  if (length == 0)
    return call_operator<kernel>("halfwave::fft", input, axes, inverse, norm, precision);
  return call_operator<real_kernel>("halfwave::rfft", input, axes, inverse, norm, precision, length,
                                    adjoint);
}

Explanation explain(const at::Tensor& input, int64_t axes, const FftOptions& options, bool real) {
  const Request request = Request::checked(input, axes, false, options.norm(), options.precision());
  return real ? explain_real(input, request)
              : explain_complex(input, request.sizes(input), request.precision);
}

TORCH_LIBRARY_FRAGMENT(halfwave, library) {
  library.def("fft(Tensor input, int axes, bool inverse, str norm, str precision) -> Tensor",
              {at::Tag::pt2_compliant_tag});
  library.impl("fft", c10::DispatchKey::CompositeExplicitAutograd, TORCH_FN(kernel));
  library.impl("fft", c10::DispatchKey::Meta, &OnMeta<meta, kernel>::call);
  library.impl("fft", c10::DispatchKey::Autograd, TORCH_FN(with_autograd));
  library.def(
      "rfft(Tensor input, int axes, bool inverse, str norm, str precision, SymInt length, "
      "bool adjoint) -> Tensor",
      {at::Tag::pt2_compliant_tag});
  library.impl("rfft", c10::DispatchKey::CompositeExplicitAutograd, TORCH_FN(real_kernel));
  library.impl("rfft", c10::DispatchKey::Meta, &OnMeta<real_meta, real_kernel>::call);
  library.impl("rfft", c10::DispatchKey::Autograd, TORCH_FN(real_with_autograd));
  library.def(
      "fft_explain(Tensor input, int axes, str precision, bool real=False) -> (str, str, int[][])",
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
