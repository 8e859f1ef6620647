// The error of direct convolution. torch's kernels are closed to us, so this assumes plain sums of
// products in any order, and not a Winograd or FFT method.
#include <cmath>

#include "ops/src/engines/direct/engine.h"
#include "ops/src/error/factors.h"
#include "ops/src/error/norms.h"

namespace halfwave::direct {

ErrorNorms error(const Job& job, const Plan& /*plan*/, const ErrorQuestion& question) {
  const auto& [kind, settings, tensors, grad_output] = question;
  const Problem& problem = job.problem;
  const bool bound = kind == ErrorKind::kBound;
  const std::optional<Format> reduced = operand_format(job);
  const auto operand = [&](const at::Tensor& tensor) {
    if (!bound || !tensor.defined()) return tensor;
    const at::Tensor magnitudes = tensor.abs();
    return reduced ? unless_overflowing(magnitudes, magnitudes, *reduced) : magnitudes;
  };
  const ErrorNorms results = exact_results(
      settings, {operand(tensors.input), operand(tensors.weight), operand(tensors.bias)},
      operand(grad_output));

  // Of a sum of `terms` products, which may be stored in the tensors' dtype `parts` times.
  const auto of_sums = [&](const at::Tensor& result, int64_t terms, int64_t parts) {
    const auto count = static_cast<double>(terms);
    const auto stores = static_cast<double>(parts);
    if (!bound) {
      return plane_norms(result).mul(std::sqrt(count / 4 * rounding_variance(job.sums()) +
                                               (reduced ? 2 * rounding_variance(*reduced) : 0)));
    }
    const double relative = 2.5 * (count + 8) * job.sums().unit_roundoff() +
                            stores * problem.dtype.unit_roundoff() +
                            (reduced ? 4 * reduced->unit_roundoff() : 0);
    const double underflow =
        count * job.sums().smallest_normal() + stores * problem.dtype.smallest_subnormal();
    const at::Tensor errors = result.mul(std::expm1(relative)).add(underflow);
    // Terms that cancel in the end can overflow on the way.
    return unless_overflowing(plane_norms(errors), result.add(errors).flatten(2).amax(2),
                              problem.dtype);
  };

  const int64_t taps = problem.plane_size(Role::kTaps);
  ErrorNorms norms;
  norms.output = of_sums(results.output, taps * problem.group_inputs, 1);
  if (!grad_output.defined()) return norms;
  // torch's im2col kernels add a gradient up in place: tap by tap, or item by item.
  // So does its padding, for each time that a sample is repeated.
  int64_t repeats = 1;
  for (const Axis& axis : problem.axes()) repeats *= axis.most_repeats();
  norms.grad_input = of_sums(results.grad_input, taps * problem.group_outputs, taps + 5 + repeats);
  norms.grad_weight = of_sums(results.grad_weight,
                              problem.batch * problem.plane_size(Role::kOutput), problem.batch);
  return norms;
}

}  // namespace halfwave::direct
