#include "ops/src/error/factors.h"

#include <ATen/ops/linalg_matrix_norm.h>

#include <algorithm>
#include <cmath>

#include "kernels/core/arithmetic.h"
#include "ops/src/engines/common/numerics.h"
#include "ops/src/engines/common/placement.h"
#include "ops/src/formats.h"

namespace halfwave {
namespace {

// A tensor core adds eight or more products at a time, and cuts off each of them, the running sum
// and the result: at most ten errors of one place for each eight terms.
RelativeError dot_product_error(Format sums, int terms) {
  return roundings(sums, 2 * 1.25 * round_up(terms, 8), terms / 4.0);
}

// The products along an axis whose sample and output both exist. Each belongs to one tile.
int64_t product_count(const Axis& axis) {
  int64_t count = 0;
  for (int64_t tap = 0; tap < axis.taps; ++tap) count += tap_reach(axis, tap).count;
  return count;
}

double spectral_norm(const at::Tensor& matrix) {
  return at::linalg_matrix_norm(matrix, 2).item<double>();
}

struct Pass {
  Role role;
  Role result;  // The same as `role` for the inverse FFT.

  [[nodiscard]] bool ifft() const { return role == result; }
};

// A stage applies a rounded matrix, sums inexactly, may apply twiddles, and may underflow.
RelativeError matrix_stage_error(const Tiles& tiles, Pass pass, int axis, int stage) {
  const FftJob& job = tiles.job();
  const AxisPlan& plan = job.fft_sizes[axis];
  const Matrix table =
      plan.complex
          ? butterfly_matrix(plan.radices[stage], stage == 0 && axis + 1 == job.problem.rank)
          : stage_matrix(job.problem.axes()[axis], plan, pass.role, stage);
  return cropped(table_error(job, table, pass.ifft()) + roundings(job.sums(), kTwiddleRoundoffs, 1),
                 tiles, pass.result, axis, axis) +
         RelativeError{underflow_error(job)};
}

// An FFT library is closed, so these are assumptions, fitted to cuFFT and MKL and tested.
RelativeError library_axis_error(Format format, int64_t fft_size) {
  const double levels = std::log2(fft_size);
  if (format == kFp16) return roundings(format, levels, std::max(1.0, 4.5 * (levels - 3)));
  if (format == kBf16) {
    // cuFFT computes these in fp32, and rounds when a pass goes through memory.
    const double passes = levels > 12 ? 2.5 : 1;
    return roundings(format, 2 * passes, passes);
  }
  return roundings(format, 7 * levels, 2 * levels);
}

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

RelativeError butterflies_error(const Tiles& tiles, Format format, Role result) {
  const FftJob& job = tiles.job();
  RelativeError error = roundings(format, 1, 0);
  for (int axis = 0; axis < job.problem.rank; ++axis) {
    const RelativeError own = job.engine == Engine::kVendor
                                  ? library_axis_error(format, job.fft_sizes[axis].fft_size)
                                  : folded_axis_error(job, axis);
    error = error + cropped(own, tiles, result, axis, kMaxRank);
  }
  return error;
}

RelativeError transform_error(const Tiles& tiles, Pass pass) {
  const FftJob& job = tiles.job();
  const Format format = job.splits_operands() && !job.runs_passes() ? kSplitPair : job.precision;
  const auto operand = [&](int first_spread_axis) {
    // Samples that are not yet transformed on any axis may be exact already.
    const bool exact = first_spread_axis == job.problem.rank &&
                       job.problem.dtype.mantissa_bits <= format.mantissa_bits;
    return exact
               ? RelativeError{}
               : cropped(roundings(format, 1, 1), tiles, pass.result, first_spread_axis, kMaxRank);
  };
  // The folding of padding on the way out, or a cast to the sums' format on the way in.
  const double gain = ifft_gain(job.problem, pass.role);
  RelativeError error = roundings(job.sums(), pass.ifft() ? gain * gain : 1, 0);
  if (job.has_butterflies(job.precision)) {
    return error + operand(pass.ifft() ? 0 : job.problem.rank) +
           butterflies_error(tiles, job.precision, pass.result) +
           RelativeError{underflow_error(job)};
  }
  for (int axis = 0; axis < job.problem.rank; ++axis) {
    for (int stage = 0; stage < job.fft_sizes[axis].stages; ++stage) {
      error = error + operand(pass.ifft() || stage > 0 ? axis : axis + 1) +
              matrix_stage_error(tiles, pass, axis, stage);
    }
  }
  // Passes hold their results as operands too, but for a spectrum that is multiplied at once.
  const bool fused = !pass.ifft() && job.problem.depthwise() && pass.result == Role::kOutput;
  if (job.runs_passes() && !fused) {
    error =
        error + RelativeError{underflow_error(job)} +
        cropped(roundings(format, 1, 1), tiles, pass.result, pass.ifft() ? kMaxRank : 0, kMaxRank);
  }
  return error;
}

}  // namespace

RelativeError operator+(RelativeError a, RelativeError b) {
  return {a.bound + b.bound + a.bound * b.bound, a.variance + b.variance};
}

RelativeError roundings(Format format, double bound_count, double variance_count) {
  return {bound_count * format.unit_roundoff(), variance_count * rounding_variance(format)};
}

RelativeError stage_sums_error(Format sums, int terms, bool split) {
  if (!split) return dot_product_error(sums, terms);
  return dot_product_error(sums, 3 * round_up(terms, 8)) + roundings(kSplitPair, 2, 1);
}

RelativeError cropped(RelativeError error, const Tiles& tiles, Role result, int first, int last) {
  const FftJob& job = tiles.job();
  if (job.sums_along_depth()) first = std::max(first, 1);
  for (int i = 0; i < job.problem.rank; ++i) {
    double pairs = 0;
    double spread = 0;
    for (int tile = 0; tile < tiles.tiling().axes[i].count; ++tile) {
      const auto live = [&](Role role) {
        return static_cast<double>(tiles.live_samples(i, role, tile));
      };
      double own_pairs = 1;
      for (const Role role : {Role::kInput, Role::kTaps, Role::kOutput}) {
        if (role != result) own_pairs *= live(role);
      }
      pairs += own_pairs;
      spread += own_pairs * live(result) / static_cast<double>(job.fft_sizes[i].fft_size);
    }
    const double loaded = i >= first && i <= last
                              ? spread
                              : static_cast<double>(product_count(tiles.whole().axes()[i]));
    error.variance *= loaded / std::max(pairs, 1.0);
  }
  return error;
}

RelativeError table_error(const Job& job, const Matrix& table, bool transposed, double norm) {
  const at::Tensor exact = to_tensor(table);
  at::Tensor used = to_tensor(rounded(table, stored_format(job)));
  if (job.splits_operands()) used.add_(round_values(exact.sub(used), kFp16));
  const at::Tensor difference = used.sub(exact);

  const RelativeError matrix{
      spectral_norm(difference) / norm + 4 * kFp64.unit_roundoff() * std::sqrt(table.columns),
      difference.square().sum().div(exact.square().sum()).item<double>()};
  RelativeError sums =
      stage_sums_error(job.sums(), transposed ? table.rows : table.columns, job.splits_operands());
  sums.bound *= spectral_norm(used.abs()) / norm;
  return matrix + sums;
}

int64_t covering_fft_size(const FftJob& job, int axis) {
  return axis == 0 && job.sums_along_depth() ? job.problem.axes()[0].shortest_fft_size()
                                             : job.fft_sizes[axis].fft_size;
}

double covered_points(const FftJob& job) {
  double points = 1;
  for (int i = 0; i < job.problem.rank; ++i)
    points *= static_cast<double>(covering_fft_size(job, i));
  return points;
}

int64_t depth_taps(const FftJob& job) {
  return job.sums_along_depth() ? job.problem.axes()[0].taps : 1;
}

double rounding_variance(Format format) {
  // Uniform within half a place, for mantissas spread evenly on a logarithmic scale.
  return 0.18 * format.unit_roundoff() * format.unit_roundoff();
}

RelativeError fft_error(const Tiles& tiles, Role role, Role result) {
  return transform_error(tiles, {role, result});
}

RelativeError ifft_error(const Tiles& tiles, Role result) {
  RelativeError error = transform_error(tiles, {result, result});
  error.bound *= ifft_gain(tiles.job().problem, result);
  return error;
}

double ifft_gain(const Problem& problem, Role role) {
  double repeats = 1;
  for (const Axis& axis : problem.axes()) repeats *= static_cast<double>(axis.most_repeats());
  return role == Role::kInput ? std::sqrt(repeats) : 1;
}

RelativeError taps_error(const Tiles& tiles, Role result) {
  const FftJob& job = tiles.job();
  if (job.has_butterflies(job.sums())) return butterflies_error(tiles, job.sums(), result);

  const bool split = job.engine == Engine::kFused;
  const int rank = job.sums_along_depth() ? 2 : job.problem.rank;
  // The FFT of a plane by one stage an axis sums only over the taps, with no twiddles.
  const bool plain =
      result != Role::kTaps && rank == 2 &&
      std::ranges::all_of(job.fft_sizes, [](const AxisPlan& axis) { return axis.stages < 2; });
  // The low halves of split operands can underflow, in each plane of taps.
  const int64_t operands =
      plain ? job.problem.plane_size(Role::kTaps) : point_count(job.fft_sizes) * depth_taps(job);
  RelativeError error{split ? static_cast<double>(operands) * 0x1p-30 : 0};
  for (int axis = 0; axis < job.problem.rank; ++axis) {
    const AxisPlan& axis_plan = job.fft_sizes[axis];
    for (int stage = 0; stage < axis_plan.stages; ++stage) {
      const int terms =
          plain ? static_cast<int>(job.problem.axes()[axis].taps) : 2 * axis_plan.radices[stage];
      // The operand and the table are rounded, and then come the sums and the twiddles.
      error = error + roundings(split ? kSplitPair : job.sums(), 2, 2) +
              stage_sums_error(job.sums(), terms, split) +
              roundings(job.sums(), kTwiddleRoundoffs, 1);
    }
  }
  // From the errors of 2^rank real parts to that of a complex number.
  error.bound *= std::pow(2, plain ? 0.5 : (rank + 1) / 2.0);
  return cropped(error, tiles, result, 0, kMaxRank);
}

RelativeError product_error(const Tiles& tiles, int64_t terms, Role result) {
  const FftJob& job = tiles.job();
  const auto count = static_cast<double>(terms);
  const double first_order = (8 * count + 32) * job.sums().unit_roundoff();
  const double variance = (2 + std::sqrt(count)) * rounding_variance(job.sums());
  return cropped({std::expm1(first_order), variance}, tiles, result, 0, kMaxRank);
}

double underflow_error(const FftJob& job) {
  if (job.runs_cpu_kernels()) return 0;  // Its family adds its own.
  const Format format = job.runs_passes() ? job.precision : stored_format(job);
  const double half_step = format.smallest_subnormal() / 2;
  // cuFFT's operand is scaled to a norm of 2^13.5 / sqrt(points) or more, and its levels grow the
  // signal faster than they add errors.
  if (job.engine == Engine::kVendor) return 8 * half_step * covered_points(job) * 0x1p-13;
  if (job.runs_passes()) {
    // They scale a plane by its norm.
    return std::ldexp(half_step, format == kFp16 ? -14 : 8) * std::sqrt(covered_points(job));
  }
  const int peak =
      is_narrow(format) ? format.max_exponent() - 1 : peak_exponent(job.problem, job.fft_sizes);
  return std::ldexp(half_step, -peak) * std::sqrt(covered_points(job));
}

RelativeError folded_axis_error(const FftJob& tile, int axis) {
  // The last axis is real, and takes a complex transform of half its length.
  const int64_t length = tile.fft_sizes[axis].fft_size / (axis + 1 == tile.problem.rank ? 2 : 1);
  // One more is for the factor that normalises.
  return {std::expm1((axis_roundoffs(length) + 1) * tile.sums().unit_roundoff()),
          2 * std::log2(length) * rounding_variance(tile.sums())};
}

}  // namespace halfwave
