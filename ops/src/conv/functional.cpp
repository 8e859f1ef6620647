#include "ops/src/conv/functional.h"

#include <ATen/ops/complex.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/view_as_real.h>
#include <c10/core/GradMode.h>

#include "ops/src/conv/convolution.h"
#include "ops/src/engines/direct/engine.h"
#include "ops/src/engines/run.h"
#include "ops/src/tracking.h"

namespace halfwave {
namespace {

// Traces must see the operators: a later shape may choose otherwise.
bool all_is_plain(const NormalCall& call) {
  const auto& [input, weight, bias] = call.tensors();
  return is_plain(input) && is_plain(weight) && (!bias.defined() || is_plain(bias));
}

// Whether the dispatcher would go straight to the kernel, past autograd, which has nothing to
// record, and autocast, which has been applied.
bool needs_no_dispatch(const NormalCall& call) {
  constexpr c10::DispatchKeySet kHarmless =
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset |
      c10::DispatchKeySet({c10::DispatchKey::Dense, c10::DispatchKey::BackendSelect});
  const auto& [input, weight, bias] = call.tensors();
  const c10::DispatchKeySet keys = input.key_set() | weight.key_set() | bias.key_set() |
                                   c10::impl::tls_local_dispatch_key_set().included_;
  return kHarmless.isSupersetOf(
             keys & c10::DispatchKeySet(c10::DispatchKeySet::RAW, ~c10::full_backend_mask)) &&
         !is_tracked(input) && !is_tracked(weight) && !is_tracked(bias);
}

// Where "auto" gives every result to direct convolution, the call is left to torch, autograd and
// all, and so costs what torch's does.
bool may_leave_to_torch(const Settings& settings) {
  return settings.algorithm == "auto" && settings.precision == "auto";
}

// `made` is the role of the call's result, and `given` that of its input.
bool all_is_direct(const NormalCall& call, const Selection& selection, Role made, Role given) {
  const auto direct = [&](Role role) { return selection.plan(role).job.engine == Engine::kDirect; };
  const auto gradient = [&](const at::Tensor& tensor, Role role) {
    return !at::GradMode::is_enabled() || !tensor.requires_grad() || direct(role);
  };
  return !selection.problem().empty() && direct(made) && gradient(call.tensors().input, given) &&
         gradient(call.tensors().weight, Role::kTaps);
}

at::Tensor convolve_forward(const NormalCall& call) {
  const Settings settings = call.settings();
  const auto& [input, weight, bias] = call.tensors();
  const bool at_once = needs_no_dispatch(call);
  if (all_is_plain(call) && (at_once || may_leave_to_torch(settings))) {
    const Convolution convolution(settings, call.tensors());
    if (at_once) return convolution.run(call.tensors());
    const auto& [output, selection] = convolution;
    if (all_is_direct(call, selection, Role::kOutput, Role::kInput) &&
        !direct::avoids_cudnn(selection.plan(Role::kOutput).job)) {
      return output.conform(run_forward(selection.plan(Role::kOutput), call.tensors()));
    }
  }
  return dispatch_convolution(settings, input, weight, if_defined(bias));
}

at::Tensor convolve_transposed(const NormalCall& call) {
  const Settings settings = call.settings();
  const auto [source, placeholder, weight, bias] = as_input_gradient(call);
  if (all_is_plain(call) && may_leave_to_torch(settings)) {
    const ResultShape output = gradient_shapes(settings, source, placeholder, weight)[0];
    const Selection selection(settings, placeholder, weight, output.layout);
    if (all_is_direct(call, selection, Role::kInput, Role::kOutput)) {
      at::DimVector padding;
      for (const Axis& axis : selection.problem().axes()) padding.push_back(axis.before);
      return output.conform(at::convolution(call.tensors().input, weight, bias, settings.stride,
                                            padding, settings.dilation, /*transposed=*/true,
                                            call.output_padding(), settings.groups));
    }
  }
  return std::get<0>(dispatch_convolution_backward(settings, source, placeholder, weight,
                                                   {true, false, false}, bias));
}

// By three real convolutions, as torch does it.
at::Tensor convolve_complex(int64_t rank, const at::Tensor& input, const at::Tensor& weight,
                            const Arguments& given) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  // The real part, the imaginary part, and their sum.
  const auto parts = [](const at::Tensor& values) -> std::array<at::Tensor, 3> {
    if (!values.defined()) return {};
    const std::vector<at::Tensor> both = at::view_as_real(values.resolve_conj()).unbind(-1);
    return {both[0], both[1], both[0].add(both[1])};
  };
  const auto inputs = parts(input);
  const auto weights = parts(weight);
  const auto biases = parts(given.bias);
  const auto product = [&](int part) {
    Arguments own = given;
    own.bias = part == 1 ? at::Tensor() : biases[part];
    return convolve(rank, inputs[part], weights[part], own);
  };
  const at::Tensor of_reals = product(0);
  const at::Tensor of_imaginaries = product(1);
  return at::complex(of_reals.sub(of_imaginaries), product(2).sub(of_reals).sub(of_imaginaries));
}

at::Tensor run(int64_t rank, bool transposed, const at::Tensor& input, const at::Tensor& weight,
               const ConvFuncOptions& options) {
  TORCH_CHECK(transposed || !options.transposed(),
              "transposed is for transposed convolutions, not for conv", rank, "d");
  Arguments given = arguments_of(options);
  given.transposed = transposed;
  return convolve(rank, input, weight, given);
}

}  // namespace

at::Tensor convolve(int64_t rank, const at::Tensor& input, const at::Tensor& weight,
                    const Arguments& given) {
  const auto is_like_input = [&](const at::Tensor& other) {
    return !other.defined() || other.scalar_type() == input.scalar_type();
  };
  if (input.is_complex() && is_like_input(weight) && is_like_input(given.bias))
    return convolve_complex(rank, input, weight, given);
  const NormalCall call(rank, input, weight, given);
  const std::string_view precision = call.settings().precision;
  TORCH_CHECK_VALUE(!precision.starts_with("auto:"), "there is no precision '", precision, "'");
  if (needs_stock(call, given.transposed))
    return call.as_given(stock_convolution(call, given.transposed));
  return call.as_given(given.transposed ? convolve_transposed(call) : convolve_forward(call));
}

bool is_direct(const at::Tensor& input, const at::Tensor& weight, const Arguments& given) {
  if (!input.is_floating_point()) return false;
  const NormalCall call(rank_of(weight), input, weight, given);
  const Settings settings = call.settings();
  const bool may = settings.algorithm == "auto" || settings.algorithm == "direct";
  if (!may || settings.precision != "auto" || needs_stock(call, given.transposed)) return false;
  if (given.transposed) {
    const auto [source, placeholder, filters, bias] = as_input_gradient(call);
    const ResultShape output = gradient_shapes(settings, source, placeholder, filters)[0];
    return all_is_direct(call, Selection(settings, placeholder, filters, output.layout),
                         Role::kInput, Role::kOutput);
  }
  const Selection selection = Convolution(settings, call.tensors()).selection;
  return all_is_direct(call, selection, Role::kOutput, Role::kInput) &&
         !direct::avoids_cudnn(selection.plan(Role::kOutput).job);
}

at::Tensor conv1d(const at::Tensor& input, const at::Tensor& weight,
                  const ConvFuncOptions& options) {
  return run(1, /*transposed=*/false, input, weight, options);
}

at::Tensor conv2d(const at::Tensor& input, const at::Tensor& weight,
                  const ConvFuncOptions& options) {
  return run(2, /*transposed=*/false, input, weight, options);
}

at::Tensor conv3d(const at::Tensor& input, const at::Tensor& weight,
                  const ConvFuncOptions& options) {
  return run(3, /*transposed=*/false, input, weight, options);
}

at::Tensor conv_transpose1d(const at::Tensor& input, const at::Tensor& weight,
                            const ConvFuncOptions& options) {
  return run(1, /*transposed=*/true, input, weight, options);
}

at::Tensor conv_transpose2d(const at::Tensor& input, const at::Tensor& weight,
                            const ConvFuncOptions& options) {
  return run(2, /*transposed=*/true, input, weight, options);
}

at::Tensor conv_transpose3d(const at::Tensor& input, const at::Tensor& weight,
                            const ConvFuncOptions& options) {
  return run(3, /*transposed=*/true, input, weight, options);
}

}  // namespace halfwave
