// The error of direct sums. torch's kernels are closed to us, so for them this assumes plain sums
// of products in any order, and not a Winograd or FFT method.
#include <cmath>

#include "ops/src/error/factors.h"
#include "ops/src/error/norms.h"

namespace halfwave {

ErrorNorms direct_sum_error(const Problem& problem, const ErrorQuestion& question,
                            const DirectSums& how) {
  const auto& [kind, settings, tensors, grad_output, addend] = question;
  const bool bound = kind == ErrorKind::kBound;
  const std::optional<Format> reduced = how.operands;
  const Format sums = problem.dtype == kFp64 ? kFp64 : kFp32;
  const auto operand = [&](const at::Tensor& tensor) {
    if (!bound || !tensor.defined()) return tensor;
    const at::Tensor magnitudes = tensor.abs();
    // Our kernels split fp32 into parts, the least of which can underflow.
    if (!how.by_torch && problem.dtype == kFp32) magnitudes.add_(0x1p-110);
    return reduced ? unless_overflowing(magnitudes, magnitudes, *reduced) : magnitudes;
  };
  const ErrorNorms results = exact_results(
      settings, {operand(tensors.input), operand(tensors.weight), operand(tensors.bias)},
      operand(grad_output));

  // Of a sum of `terms` products, which torch may store in the tensors' dtype `parts` times.
  const auto of_sums = [&](Role made, const at::Tensor& result, int64_t terms, int64_t parts) {
    const auto count = static_cast<double>(terms);
    const double stores = how.by_torch ? static_cast<double>(parts) : 0;
    if (!bound) {
      return plane_norms(result).mul(std::sqrt(count / 4 * rounding_variance(sums) +
                                               (reduced ? 2 * rounding_variance(*reduced) : 0)));
    }
    // A tensor core may cut both a term and the sum short.
    const double relative = (how.by_torch ? 2.5 : 5) * (count + 8) * sums.unit_roundoff() +
                            stores * problem.dtype.unit_roundoff() +
                            (reduced ? 4 * reduced->unit_roundoff() : 0);
    const double underflow =
        count * sums.smallest_normal() + stores * problem.dtype.smallest_subnormal();
    const at::Tensor errors = result.mul(std::expm1(relative)).add(underflow);
    const at::Tensor peaks = result.add(errors);
    if (const at::Tensor& summed = how.samples[made]; summed.defined()) {
      errors.masked_fill_(summed.logical_not(), 0);
      peaks.masked_fill_(summed.logical_not(), 0);
    }
    // Terms that cancel in the end can overflow on the way.
    return unless_overflowing(plane_norms(errors), peaks.flatten(2).amax(2),
                              how.by_torch ? problem.dtype : sums);
  };

  const int64_t taps = problem.plane_size(Role::kTaps);
  ErrorNorms norms;
  norms.output = of_sums(Role::kOutput, results.output, taps * problem.group_inputs, 1);
  if (!grad_output.defined()) return norms;
  // torch's im2col kernels add a gradient up in place: tap by tap, or item by item.
  // So does its padding, for each time that a sample is repeated.
  int64_t repeats = 1;
  for (const Axis& axis : problem.axes()) repeats *= axis.most_repeats();
  const int64_t folded = how.by_torch ? 0 : repeats - 1;
  norms.grad_input = of_sums(Role::kInput, results.grad_input,
                             taps * problem.group_outputs + folded, taps + 5 + repeats);
  norms.grad_weight = of_sums(Role::kTaps, results.grad_weight,
                              problem.batch * problem.plane_size(Role::kOutput), problem.batch);
  return norms;
}

}  // namespace halfwave
