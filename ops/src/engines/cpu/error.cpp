// What underflow adds to the error of the CPU's kernels. docs/internals/numerics.md derives it.
#include <cmath>

#include "kernels/cpu/instruction_set.h"
#include "ops/src/engines/cpu/engine.h"
#include "ops/src/error/factors.h"
#include "ops/src/error/norms.h"

namespace halfwave::cpu {
namespace {

// [items, groups]
at::Tensor group_peaks(const at::Tensor& tensor, int64_t items, int64_t groups) {
  return tensor.reshape({items, groups, -1}).abs().amax(2).to(at::kDouble);
}

// For a result that sums so many terms, whose operands' peaks have this product.
at::Tensor underflow(const Job& job, const Plan& plan, Role result, int64_t terms,
                     const at::Tensor& peaks) {
  const Tiles tiles(job, plan.tilings().making(result));
  double roundoffs = 0;
  for (int i = 0; i < job.problem.rank; ++i) {
    roundoffs += folded_axis_error(tiles.job(), i).bound / kFp32.unit_roundoff();
  }
  const double points = covered_points(tiles.job());
  const auto count = static_cast<double>(tiles.all().count);
  const double weight = static_cast<double>(terms) * ifft_gain(job.problem, result) *
                        (result == Role::kTaps ? count : std::sqrt(count));
  const double step = kFp32.smallest_subnormal();
  const double of_peaks =
      4 * roundoffs * std::pow(points, 1.5) * std::ldexp(step, -kLowestPeakExponent);
  return peaks.mul(of_peaks).add((2 * roundoffs + 4 + std::sqrt(points)) * step).mul(weight);
}

}  // namespace

ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question) {
  const auto& [kind, settings, tensors, grad_output, addend] = question;
  ErrorNorms norms = fft_error(job, plan.tilings(), question);
  if (kind == ErrorKind::kEstimate) return norms;

  const Problem& problem = job.problem;
  const at::Tensor x = group_peaks(tensors.input, problem.batch, problem.groups);
  const at::Tensor w = group_peaks(tensors.weight, 1, problem.groups);
  norms.output =
      norms.output.add(underflow(job, plan, Role::kOutput, problem.group_inputs, x.mul(w))
                           .repeat_interleave(problem.group_outputs, 1));
  if (!grad_output.defined()) return norms;

  const at::Tensor dy = group_peaks(grad_output, problem.batch, problem.groups);
  norms.grad_input =
      norms.grad_input.add(underflow(job, plan, Role::kInput, problem.group_outputs, dy.mul(w))
                               .repeat_interleave(problem.group_inputs, 1));
  norms.grad_weight =
      norms.grad_weight.add(underflow(job, plan, Role::kTaps, problem.batch, x.mul(dy).amax(0))
                                .repeat_interleave(problem.group_outputs)
                                .unsqueeze(1));
  return norms;
}

}  // namespace halfwave::cpu
