#include "ops/src/error/cpu_model.h"

#include <cmath>

#include "kernels/cpu/instruction_set.h"
#include "ops/src/error/models.h"

namespace halfwave {
namespace {

// A complex product, with its twiddle's own rounding.
constexpr double kTwiddleRoundoffs = 4;

// Whatever the radices, a transform is one level of butterflies for each prime factor, with at
// most one twiddle before each.
double axis_roundoffs(int64_t length) {
  double roundoffs = 0;
  for (const int prime : {2, 3, 5, 7}) {
    const double level = prime == 2 ? 1 : std::sqrt(2.0 * prime) * (prime + 7) / 2;
    for (; length % prime == 0; length /= prime) roundoffs += kTwiddleRoundoffs + level;
  }
  return roundoffs;
}

// [items, groups]
at::Tensor peaks_of(const at::Tensor& tensor, int64_t items, int64_t groups) {
  return tensor.reshape({items, groups, -1}).abs().amax(2).to(at::kDouble);
}

// For a result that sums so many terms, whose operands' peaks have this product.
at::Tensor underflow(const Job& job, Role result, int64_t terms, const at::Tensor& peaks) {
  const Tiles tiles(job, result);
  double roundoffs = 0;
  for (int i = 0; i < job.problem.rank; ++i) {
    roundoffs += cpu_axis_error(tiles.job(), i).bound / kFp32.unit_roundoff();
  }
  const double points = covered_points(tiles.job());
  const auto count = static_cast<double>(tiles.all().count);
  const double weight = static_cast<double>(terms) * ifft_gain(job.problem, result) *
                        (result == Role::kTaps ? count : std::sqrt(count));
  const double step = kFp32.smallest_subnormal();
  const double of_peaks =
      4 * roundoffs * std::pow(points, 1.5) * std::ldexp(step, -cpu::kLowestPeakExponent);
  return peaks.mul(of_peaks).add((2 * roundoffs + 4 + std::sqrt(points)) * step).mul(weight);
}

}  // namespace

RelativeError cpu_axis_error(const Job& tile, int axis) {
  // The last axis is real, and takes a complex transform of half its length.
  const int64_t length = tile.plan.axes[axis].fft_size / (axis + 1 == tile.problem.rank ? 2 : 1);
  // One more is for the factor that normalises.
  return {std::expm1((axis_roundoffs(length) + 1) * kFp32.unit_roundoff()),
          2 * std::log2(length) * rounding_variance(kFp32)};
}

ErrorNorms cpu_error(ErrorKind kind, const Job& job, const ForwardTensors& tensors,
                     const at::Tensor& grad_output) {
  ErrorNorms norms = fft_error(kind, job, tensors, grad_output);
  if (kind == ErrorKind::kEstimate) return norms;

  const Problem& problem = job.problem;
  const at::Tensor x = peaks_of(tensors.input, problem.batch, problem.groups);
  const at::Tensor w = peaks_of(tensors.weight, 1, problem.groups);
  norms.output = norms.output.add(underflow(job, Role::kOutput, problem.group_inputs, x.mul(w))
                                      .repeat_interleave(problem.group_outputs, 1));
  if (!grad_output.defined()) return norms;

  const at::Tensor dy = peaks_of(grad_output, problem.batch, problem.groups);
  norms.grad_input =
      norms.grad_input.add(underflow(job, Role::kInput, problem.group_outputs, dy.mul(w))
                               .repeat_interleave(problem.group_inputs, 1));
  norms.grad_weight =
      norms.grad_weight.add(underflow(job, Role::kTaps, problem.batch, x.mul(dy).amax(0))
                                .repeat_interleave(problem.group_outputs)
                                .unsqueeze(1));
  return norms;
}

}  // namespace halfwave
