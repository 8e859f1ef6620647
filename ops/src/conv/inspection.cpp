// What a convolution would do: its plan and its error.
#include <c10/core/GradMode.h>
#include <torch/library.h>

#include <algorithm>

#include "kernels/direct/plan.h"
#include "ops/src/conv/functional.h"
#include "ops/src/conv/geometry.h"
#include "ops/src/conv/selection.h"
#include "ops/src/error/norms.h"
#include "ops/src/formats.h"
#include "ops/src/tracking.h"

namespace halfwave {
namespace {

// Autocast must not keep a cast of the caller's parameters that autograd has not seen.
NormalCall detached_call(const at::Tensor& input, const at::Tensor& weight, Arguments given) {
  if (given.bias.defined()) given.bias = given.bias.detach();
  return {rank_of(weight), input.detach(), weight.detach(), given};
}

Selection select(const NormalCall& call, bool transposed) {
  const Settings settings = call.settings();
  const auto& [input, weight, bias] = call.tensors();
  if (!transposed) {
    return {settings, input, weight, output_shape(settings, input, weight, bias).layout};
  }
  const BackwardTensors operands = as_input_gradient(call);
  return {settings, operands.input, weight,
          gradient_shapes(settings, operands.grad_output, operands.input, weight)[0].layout};
}

EngineChoice choice_of(const Selection& selection, Role made) {
  const Choice& choice = selection.choice(made);
  const std::vector<Plan>& plans = selection.candidates().plans;
  EngineChoice result{.engine = std::string(engine_name(plans[choice.winner].job.engine)),
                      .reason = describe(selection.candidates(), choice),
                      .timed = choice.timed};
  for (size_t i = 0; i < plans.size(); ++i) {
    const std::optional<double> seconds = choice.seconds[i];
    if (seconds && plans[i].job.engine != Engine::kSimulated) {
      result.seconds.emplace(engine_name(plans[i].job.engine), *seconds);
    }
  }
  return result;
}

ErrorNorms exact_results_of(const NormalCall& call, bool transposed,
                            const at::Tensor& grad_output) {
  if (!transposed) return exact_results(call.settings(), call.tensors(), grad_output);
  const auto [source, placeholder, weight, addend] = as_input_gradient(call);
  const at::Tensor gradient =
      grad_output.defined() ? grad_output : source.new_zeros(placeholder.sizes());
  ErrorNorms results = exact_results(call.settings(), {gradient, weight, {}}, source);
  std::swap(results.output, results.grad_input);
  if (call.tensors().bias.defined()) results.output = results.output.add(bias_column(call));
  return results;
}

// The input and the output change places, and the bias may be added after the result is rounded.
ErrorNorms transposed_norms(ErrorKind kind, const NormalCall& call, const at::Tensor& grad_output) {
  const Settings settings = call.settings();
  const auto [source, placeholder, weight, addend] = as_input_gradient(call);
  const ResultShape output = gradient_shapes(settings, source, placeholder, weight)[0];
  const at::Tensor gradient = output.empty_like(source).zero_();
  if (grad_output.defined()) {
    check_grad_output(grad_output, output, source);
    gradient.copy_(grad_output);
  }
  ErrorNorms norms = error_norms(kind, settings, {gradient, weight, {}}, source, addend);
  std::swap(norms.output, norms.grad_input);
  if (kind != ErrorKind::kRepairs && call.tensors().bias.defined() && gradient.numel() > 0) {
    const at::Tensor exact = exact_results_of(call, /*transposed=*/true, gradient).output;
    norms.output = with_final_rounding(kind, format_of(source), norms.output, exact);
  }
  return grad_output.defined() ? norms : ErrorNorms{norms.output, {}, {}};
}

ErrorNorms plain_norms(ErrorKind kind, const NormalCall& call, const at::Tensor& grad_output) {
  const auto& [input, weight, bias] = call.tensors();
  const ResultShape output = output_shape(call.settings(), input, weight, bias);
  if (grad_output.defined()) check_grad_output(grad_output, output, input);
  return error_norms(kind, call.settings(), call.tensors(), grad_output);
}

// For `scripts/bench fit`. With no threads, they are a GPU's.
auto traits_for_fitting(const Settings& settings, const at::Tensor& input, const at::Tensor& weight,
                        bool tf32, int64_t threads) {
  const Selection selection(settings, input, weight,
                            output_shape(settings, input, weight, {}).layout);
  Request request;
  request.tf32 = tf32;
  request.threads = static_cast<int>(threads);
  const Device cpu{.vector_lanes = kFittedLanes};
  const auto [family, features, by_result] =
      threads > 0 ? cpu_direct_traits({selection.problem(), request, cpu})
                  : gpu_direct_traits({selection.problem(), request, kH200});
  std::vector<double> terms;
  for (const Role made : kResults)
    terms.insert(terms.end(), by_result[made].begin(), by_result[made].end());
  return std::tuple(int64_t{family}, features, terms);
}

}  // namespace

ErrorNorms error_norms(ErrorKind kind, const at::Tensor& input, const at::Tensor& weight,
                       const Arguments& given, const at::Tensor& grad_output) {
  const c10::NoGradGuard no_grad;
  const NormalCall call = detached_call(input, weight, given);
  const at::Tensor gradient = autocast_operand(call.with_batch(grad_output));
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const bool transposed = given.transposed;
  ErrorNorms norms = (transposed ? transposed_norms : plain_norms)(kind, call, gradient);

  const auto was_cast = [&](const at::Tensor& operand) {
    return operand.defined() && operand.scalar_type() != call.tensors().input.scalar_type();
  };
  if (kind != ErrorKind::kRepairs &&
      std::ranges::any_of(std::array{input, weight, given.bias, grad_output}, was_cast)) {
    Arguments wide_given = given;
    wide_given.bias = in_float64(given.bias);
    const NormalCall wide = detached_call(in_float64(input), in_float64(weight), wide_given);
    const ErrorNorms cast = exact_results_of(call, transposed, gradient);
    const ErrorNorms exact = exact_results_of(wide, transposed, call.with_batch(grad_output));
    norms.output = with_casts(kind, norms.output, cast.output, exact.output);
    if (grad_output.defined()) {
      norms.grad_input = with_casts(kind, norms.grad_input, cast.grad_input, exact.grad_input,
                                    cast_back(input, call.tensors().input));
      norms.grad_weight = with_casts(kind, norms.grad_weight, cast.grad_weight, exact.grad_weight,
                                     cast_back(weight, call.tensors().weight));
    }
  }
  return {call.as_given(norms.output), call.as_given(norms.grad_input), norms.grad_weight};
}

Explanation explain(const at::Tensor& input, const at::Tensor& weight, const Arguments& given) {
  const bool transposed = given.transposed;
  const Selection selection = select(detached_call(input, weight, given), transposed);
  const Role made = transposed ? Role::kInput : Role::kOutput;
  const Plan& plan = selection.plan(made);
  Explanation result{.precision = plan.job.precision.name(),
                     .workspace = plan.workspace,
                     .output = choice_of(selection, made),
                     .grad_input = choice_of(selection, transposed ? Role::kOutput : Role::kInput),
                     .grad_weight = choice_of(selection, Role::kTaps)};
  result.engine = result.output.engine;
  result.reason = result.output.reason;
  if (!plan.job.sums_directly())
    result.sizes = fft_sizes_of(plan.job.problem, fft_sizes(plan, made));
  result.summary =
      c10::str(result.engine, " in ", result.precision, ": ", result.reason, describe(plan, made));
  if (selection.candidates().plans.size() > 1) {
    result.summary +=
        c10::str("\ngrad_input by ", result.grad_input.engine, ": ", result.grad_input.reason,
                 "\ngrad_weight by ", result.grad_weight.engine, ": ", result.grad_weight.reason);
  }
  return result;
}

Explanation explain(const at::Tensor& input, const at::Tensor& weight,
                    const ConvFuncOptions& options) {
  return explain(input, weight, arguments_of(options));
}

ErrorNorms error_bound(const at::Tensor& input, const at::Tensor& weight,
                       const ConvFuncOptions& options, const at::Tensor& grad_output) {
  return error_norms(ErrorKind::kBound, input, weight, arguments_of(options), grad_output);
}

ErrorNorms error_estimate(const at::Tensor& input, const at::Tensor& weight,
                          const ConvFuncOptions& options, const at::Tensor& grad_output) {
  return error_norms(ErrorKind::kEstimate, input, weight, arguments_of(options), grad_output);
}

ErrorNorms repaired_share(const at::Tensor& input, const at::Tensor& weight,
                          const ConvFuncOptions& options, const at::Tensor& grad_output) {
  return error_norms(ErrorKind::kRepairs, input, weight, arguments_of(options), grad_output);
}

TORCH_LIBRARY_FRAGMENT(halfwave, library) {
  library.def(
      "_direct_traits(Tensor input, Tensor weight, bool tf32, int threads, int[] stride, "
      "int[] padding, int[] dilation, int groups, str padding_mode, str precision, str algorithm) "
      "-> (int, float[], float[])",
      &Flat<traits_for_fitting>::call);
}

}  // namespace halfwave
