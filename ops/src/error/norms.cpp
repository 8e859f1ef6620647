#include "ops/src/error/norms.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "ops/src/causal/engine.h"
#include "ops/src/conv/convolution.h"
#include "ops/src/conv/geometry.h"
#include "ops/src/engines/repair.h"
#include "ops/src/engines/run.h"
#include "ops/src/error/factors.h"
#include "ops/src/error/sums.h"
#include "ops/src/formats.h"

namespace halfwave {
namespace {

// Whether a GPU takes only milliseconds over all its transforms.
bool is_small(const Settings& settings, const ForwardTensors& tensors) {
  const Problem problem = make_problem(settings, tensors.input, tensors.weight);
  const int64_t channels = problem.group_inputs + problem.group_outputs;
  double points = real(problem.groups) *
                  real(problem.batch * channels + problem.group_inputs * problem.group_outputs);
  for (const Axis& axis : problem.axes()) points *= real(axis.padded());
  return points < 0x1p26;
}

// No less than any sum of terms of one tap's gradient, by Cauchy and Schwarz.
at::Tensor largest_part(const Problem& problem, const at::Tensor& input,
                        const at::Tensor& grad_output) {
  const auto norms = [&](const at::Tensor& planes) {
    return plane_norms(planes).unflatten(1, {problem.groups, -1});
  };
  return over_items(norms(input), norms(grad_output)).mul(ifft_gain(problem, Role::kInput));
}

constexpr PerResult<at::Tensor ErrorNorms::*> kParts{&ErrorNorms::output, &ErrorNorms::grad_input,
                                                     &ErrorNorms::grad_weight};

// Runs the engines that are checked, to see which samples of each result they repair.
PerResult<at::Tensor> repaired_samples(const ErrorQuestion& question) {
  const auto& [kind, settings, tensors, grad_output, addend] = question;
  const auto& [input, weight, bias] = tensors;
  PerResult<at::Tensor> samples;
  for (const Role made : kResults) {
    if (made != Role::kOutput && !grad_output.defined()) break;
    const Plan plan = plan_of(settings, input, weight, made);
    const Problem& problem = plan.job.problem;
    const int64_t channels = made == Role::kInput ? input.size(1) : weight.size(0);
    const at::DimVector sizes = made == Role::kTaps
                                    ? at::DimVector(weight.sizes())
                                    : sizes_of(problem, made, {input.size(0), channels});
    samples[made] = input.new_zeros({}, at::kBool).expand(sizes);
    if (const auto* own = std::get_if<causal::Plan>(&plan.family); own != nullptr && own->repairs) {
      const bool forward = made == Role::kOutput;
      samples[made] = causal::repaired_samples(plan.job, *own, made, forward ? input : grad_output,
                                               weight, forward ? bias : addend);
    }
    if (!plan.checked() || problem.empty()) continue;
    PerResult<at::Tensor> flags;
    if (made == Role::kOutput) {
      run_forward(plan, tensors, {.flags = &flags});
    } else {
      run_backward(plan, {grad_output, input, weight, addend},
                   {made == Role::kInput, made == Role::kTaps, false}, {.flags = &flags});
    }
    samples[made] = flags_by_sample(flags[made].ne(0), problem, made);
  }
  return samples;
}

ErrorNorms repaired_shares(const ErrorQuestion& question) {
  const PerResult<at::Tensor> samples = repaired_samples(question);
  ErrorNorms shares;
  for (const Role made : kResults) {
    if (!samples[made].defined()) continue;
    // A GPU's mean multiplies by a reciprocal, so that a whole plane would not give exactly 1.
    const at::Tensor planes = samples[made].flatten(2);
    const at::Tensor counts = planes.sum(2, /*keepdim=*/false, at::kDouble);
    shares.*kParts[made] = counts.div(counts.new_full({}, std::max<int64_t>(planes.size(2), 1)));
  }
  return shares;
}

// Nothing, if nothing is repaired.
ErrorNorms repair_errors(const ErrorQuestion& question) {
  const auto& [input, weight, bias] = question.tensors;
  const PerResult<at::Tensor> samples = repaired_samples(question);
  const bool any = std::ranges::any_of(kResults, [&](Role made) {
    return samples[made].defined() && samples[made].any().item<bool>();
  });
  return any ? direct_sum_error(make_problem(question.settings, input, weight), question,
                                {.samples = samples})
             : ErrorNorms();
}

}  // namespace

at::Tensor unless_overflowing(const at::Tensor& error, const at::Tensor& peak, Format format) {
  return error.masked_fill(peak.le(format.largest()).logical_not(),
                           std::numeric_limits<double>::infinity());
}

at::Tensor with_final_rounding(ErrorKind kind, Format dtype, const at::Tensor& error,
                               const at::Tensor& exact) {
  const at::Tensor size = plane_norms(exact);
  const at::Tensor magnitudes = exact.flatten(2).abs();
  const double step = dtype.smallest_subnormal();
  at::Tensor total;
  if (kind == ErrorKind::kEstimate) {
    const at::Tensor subnormals = magnitudes.lt(dtype.smallest_normal()).sum(2, false, at::kDouble);
    total = error.hypot(size.mul(std::sqrt(rounding_variance(dtype))))
                .hypot(subnormals.div(12).sqrt().mul(step).minimum(size));
  } else {
    // The scale and the bias are applied in fp32 or better first.
    const double u = dtype.unit_roundoff() + 2 * (dtype == kFp64 ? kFp64 : kFp32).unit_roundoff();
    total = error.mul(1 + u).add(size, u).add(std::sqrt(magnitudes.size(2)) * step);
  }
  // Nothing is promised of a result that may overflow, or whose operands are not finite.
  return unless_overflowing(total, magnitudes.amax(2).add(total), dtype);
}

at::Tensor with_casts(ErrorKind kind, const at::Tensor& error, const at::Tensor& of_cast,
                      const at::Tensor& of_given, std::optional<at::ScalarType> dtype) {
  if (of_given.numel() == 0) return error;
  const at::Tensor exact = of_given.reshape({error.numel(), 1, -1});
  const at::Tensor moved = plane_norms(of_cast.reshape_as(exact).sub(exact));
  const at::Tensor own = error.reshape_as(moved);
  at::Tensor total = kind == ErrorKind::kBound ? own.add(moved) : own.hypot(moved);
  if (dtype) total = with_final_rounding(kind, format_of(*dtype), total, exact);
  return unless_overflowing(total, total, kFp64).view(error.sizes());
}

ErrorNorms exact_results(const Settings& settings, const ForwardTensors& tensors,
                         const at::Tensor& grad_output) {
  const at::Tensor input = tensors.input.to(at::kDouble);
  const at::Tensor weight = tensors.weight.to(at::kDouble);
  // With the precision named, nothing is checked or repaired.
  const auto exact = [&](Role made) {
    Settings own = settings;
    own.precision = own.algorithm = "auto";
    // cuDNN's gradients vary in their last bits from run to run.
    const bool direct = !(input.is_cuda() && is_small(settings, tensors)) &&
                        plan_of(own, input, weight, made).job.engine == Engine::kDirect;
    own.precision = "fp64";
    own.algorithm = direct ? "direct" : "fft";
    return own;
  };
  ErrorNorms results;
  results.output =
      run_convolution(exact(Role::kOutput), input, weight,
                      tensors.bias.defined() ? tensors.bias.to(at::kDouble) : tensors.bias);
  if (grad_output.defined()) {
    const at::Tensor gradient = grad_output.to(at::kDouble);
    results.grad_input = std::get<0>(run_convolution_backward(exact(Role::kInput), gradient, input,
                                                              weight, {}, {true, false, false}));
    results.grad_weight = std::get<1>(run_convolution_backward(exact(Role::kTaps), gradient, input,
                                                               weight, {}, {false, true, false}));
  }
  return results;
}

ErrorNorms error_norms(ErrorKind kind, const Settings& settings, const ForwardTensors& tensors,
                       const at::Tensor& grad_output, const at::Tensor& addend) {
  TORCH_CHECK(!tensors.input.is_meta(), "an error depends on the values, which meta tensors lack");
  const ErrorQuestion question{kind, settings, tensors, grad_output, addend};
  if (kind == ErrorKind::kRepairs) return repaired_shares(question);
  const ErrorNorms exact = exact_results(settings, tensors, grad_output);
  const ErrorNorms of_repairs = kind == ErrorKind::kBound ? repair_errors(question) : ErrorNorms();
  std::map<std::pair<Engine, size_t>, ErrorNorms> by_engine;
  ErrorNorms norms;
  for (const Role made : kResults) {
    const at::Tensor& result = exact.*kParts[made];
    if (!result.defined()) continue;
    const Plan plan = plan_of(settings, tensors.input, tensors.weight, made);
    const Job& job = plan.job;
    if (job.problem.empty()) {
      norms.*kParts[made] = result.new_zeros(result.sizes().slice(0, 2));
      continue;
    }
    const auto [errors, is_new] = by_engine.try_emplace({job.engine, plan.family.index()});
    if (is_new) errors->second = engine_error(plan, question);
    at::Tensor error = errors->second.*kParts[made];
    // An FFT engine makes this one in parts, which it unscales before it adds them up.
    if (kind == ErrorKind::kBound && made == Role::kTaps && !job.sums_directly()) {
      const at::Tensor part = largest_part(job.problem, tensors.input, grad_output);
      error = unless_overflowing(error, part.add(error), job.unscaled_format());
    }
    if (const at::Tensor& more = of_repairs.*kParts[made]; more.defined())
      error = error.hypot(more);
    norms.*kParts[made] = with_final_rounding(kind, job.problem.dtype, error, result);
  }
  return norms;
}

at::Tensor l2_norms(const at::Tensor& lines) {
  return plane_norms(in_float64(lines).reshape({1, -1, lines.size(-1)}))
      .view(lines.sizes().slice(0, lines.dim() - 1));
}

}  // namespace halfwave
