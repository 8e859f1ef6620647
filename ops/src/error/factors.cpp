#include "ops/src/error/factors.h"

#include <ATen/ops/linalg_matrix_norm.h>

#include <cmath>

#include "kernels/plan/arithmetic.h"
#include "ops/src/engines/stage_tensors.h"

namespace halfwave {
namespace {

// An FFT library is closed, so these are assumptions: the error of each halving of the length, in
// unit roundoffs, and its variance, in roundings.
constexpr double kLibraryLevelBound = 7;
constexpr double kLibraryLevelBound16Bit = 1;
constexpr double kLibraryLevelVariance = 2;

constexpr double kTwiddleRoundoffs = 4;

double points(const Job& job) { return static_cast<double>(point_count(job.plan.axes)); }

// Errors of steps in sequence.
RelativeError operator+(RelativeError a, RelativeError b) {
  return {a.bound + b.bound + a.bound * b.bound, a.variance + b.variance};
}

RelativeError roundings(Format format, double bound_count, double variance_count) {
  return {bound_count * format.unit_roundoff(), variance_count * rounding_variance(format)};
}

// A tensor core adds eight or more products at a time, and cuts off each of them, the running sum
// and the result: at most ten errors of one place for each eight terms.
RelativeError dot_product_error(Format sums, int terms) {
  return roundings(sums, 2 * 1.25 * round_up(terms, 8), terms / 4.0);
}

double spectral_norm(const at::Tensor& matrix) {
  return at::linalg_matrix_norm(matrix, 2).item<double>();
}

// Each stage rounds its operand, applies a rounded matrix, sums inexactly and may apply twiddles.
RelativeError matrix_stage_error(const Job& job, int axis, int stage, Role role, bool synthesis,
                                 bool exact_operand) {
  const Plan& plan = job.plan;
  const Matrix table = stage_matrix(job.problem.axes()[axis], plan.axes[axis], role, stage);
  const at::Tensor exact = to_tensor(table);
  const at::Tensor used = to_tensor(rounded(table, plan.precision));
  const at::Tensor difference = used.sub(exact);

  RelativeError sums = dot_product_error(plan.sums, synthesis ? table.rows : table.columns);
  sums.bound *= spectral_norm(used.abs());
  const RelativeError matrix{
      spectral_norm(difference) + 4 * kFp64.unit_roundoff() * std::sqrt(table.columns),
      difference.square().sum().div(exact.square().sum()).item<double>()};
  const RelativeError operand = roundings(plan.precision, !exact_operand, !exact_operand);
  return operand + RelativeError{underflow_error(job)} + matrix + sums +
         roundings(plan.sums, kTwiddleRoundoffs, 1);
}

RelativeError library_error(const Job& job, Format format, bool exact_operand) {
  const double levels = std::log2(points(job));
  const double level = format.bytes() == 2 ? kLibraryLevelBound16Bit : kLibraryLevelBound;
  return roundings(format, level * levels + 2, kLibraryLevelVariance * levels + !exact_operand);
}

RelativeError transform_error(const Job& job, Role role, bool synthesis) {
  bool exact_operand = !synthesis && job.problem.dtype.mantissa_bits <= job.plan.precision.mantissa_bits;
  // A cast to the sums' format on the way in, or the folding of padding on the way out.
  const double gain = synthesis_gain(job.problem, role);
  RelativeError error = roundings(job.plan.sums, synthesis ? gain * gain : 1, 0);
  if (job.plan.engine == Engine::kVendor) {
    return error + library_error(job, job.plan.precision, exact_operand) +
           RelativeError{underflow_error(job)};
  }
  for (int axis = job.problem.rank - 1; axis >= 0; --axis) {
    for (int stage = 0; stage < job.plan.axes[axis].stages; ++stage) {
      error = error + matrix_stage_error(job, axis, stage, role, synthesis, exact_operand);
      exact_operand = false;
    }
  }
  return error;
}

}  // namespace

double rounding_variance(Format format) {
  // Uniform within half a place, for mantissas spread evenly on a logarithmic scale.
  return 0.18 * format.unit_roundoff() * format.unit_roundoff();
}

RelativeError analysis_error(const Job& job, Role role) { return transform_error(job, role, false); }

RelativeError synthesis_error(const Job& job, Role role) {
  RelativeError error = transform_error(job, role, true);
  error.bound *= synthesis_gain(job.problem, role);
  return error;
}

double synthesis_gain(const Problem& problem, Role role) {
  double repeats = 1;
  for (const Axis& axis : problem.axes()) repeats *= static_cast<double>(axis.most_repeats());
  return role == Role::kInput ? std::sqrt(repeats) : 1;
}

RelativeError taps_error(const Job& job) {
  const Plan& plan = job.plan;
  if (plan.engine == Engine::kVendor) return library_error(job, plan.sums, false);

  const bool split = plan.engine == Engine::kFused;
  // The low halves of split operands can underflow.
  RelativeError error{split ? points(job) * 0x1p-30 : 0};
  for (int axis = 0; axis < job.problem.rank; ++axis) {
    const AxisPlan& axis_plan = plan.axes[axis];
    for (int stage = 0; stage < axis_plan.stages; ++stage) {
      // A split product is three, and drops the fourth and both operands' remainders.
      error = error + dot_product_error(plan.sums, 2 * axis_plan.radices[stage] * (split ? 3 : 1)) +
              roundings(plan.sums, split ? 16 : 2 + kTwiddleRoundoffs, split ? 16 : 2);
    }
  }
  // From the errors of 2^rank real parts to that of a complex number.
  error.bound *= std::pow(2, (job.problem.rank + 1) / 2.0);
  return error;
}

RelativeError product_error(const Job& job, int64_t terms) {
  const auto count = static_cast<double>(terms);
  const double first_order = (8 * count + 32) * job.plan.sums.unit_roundoff();
  return {std::expm1(first_order), (2 + std::sqrt(count)) * rounding_variance(job.plan.sums)};
}

double underflow_error(const Job& job) {
  const Format format = job.plan.precision;
  const double half_step = format.smallest_subnormal() / 2;
  // cuFFT's operand is scaled to a norm of 2^13.5 / sqrt(points) or more, and its levels grow the
  // signal faster than they add errors.
  if (job.plan.engine == Engine::kVendor) return 8 * half_step * points(job) * 0x1p-13;
  const int peak =
      is_narrow(format) ? format.max_exponent() - 1 : peak_exponent(job.problem, job.plan.axes);
  return std::ldexp(half_step, -peak) * std::sqrt(points(job));
}

}  // namespace halfwave
