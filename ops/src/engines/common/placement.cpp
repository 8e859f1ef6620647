#include "ops/src/engines/common/placement.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>

#include <algorithm>

#include "kernels/core/arithmetic.h"

namespace halfwave {
namespace {

at::Tensor add_zeros(const at::Tensor& samples, int64_t dim, int64_t before, int64_t after) {
  at::DimVector amounts(2 * (samples.dim() - dim - 1), 0);
  amounts.append({before, after});
  return at::constant_pad_nd(samples, amounts);
}

// The samples that the padding before and after repeats; for replication, the one sample.
std::array<at::Tensor, 2> repeated_ends(const at::Tensor& samples, int64_t dim, const Axis& axis) {
  const auto run = [&](int64_t first, int64_t count) { return samples.narrow(dim, first, count); };
  if (axis.mode == PaddingMode::kCircular) {
    return {run(axis.size - axis.before, axis.before), run(0, axis.after)};
  }
  if (axis.mode == PaddingMode::kReflect) {
    return {run(1, axis.before), run(axis.size - 1 - axis.after, axis.after)};
  }
  return {run(0, 1), run(axis.size - 1, 1)};
}

// Moves the first `count` samples to the end, and negates the part that crosses the FFT's start.
at::Tensor rotate(const at::Tensor& samples, int64_t dim, int64_t count, bool negate_head,
                  bool negate_tail) {
  const at::Tensor head = samples.slice(dim, 0, count);
  const at::Tensor tail = samples.slice(dim, count);
  return at::cat({negate_tail ? tail.neg() : tail, negate_head ? head.neg() : head}, dim);
}

// The samples of a placement. One that starts before position 0 has been rotated to start there.
at::Tensor placed(const at::Tensor& periodic, int64_t dim, const Placement& placement) {
  const int64_t first = std::max<int64_t>(placement.first, 0);
  return periodic.slice(dim, first, first + placement.extent(), placement.step);
}

}  // namespace

at::Tensor pad(const at::Tensor& samples, int64_t dim, const Axis& axis) {
  if (!axis.repeats_samples()) return add_zeros(samples, dim, axis.before, axis.after);
  const auto as_padding = [&](const at::Tensor& end, int64_t count) {
    at::DimVector sizes(end.sizes());
    sizes[dim] = count;
    return axis.mode == PaddingMode::kReflect ? end.flip(dim) : end.expand(sizes);
  };
  const auto [before, after] = repeated_ends(samples, dim, axis);
  return at::cat({as_padding(before, axis.before), samples, as_padding(after, axis.after)}, dim);
}

at::Tensor fold(const at::Tensor& padded, int64_t dim, const Axis& axis) {
  at::Tensor samples = padded.narrow(dim, axis.before, axis.size).clone();
  if (!axis.repeats_samples()) return samples;
  const auto as_end = [&](const at::Tensor& padding) {
    if (axis.mode == PaddingMode::kReplicate) return padding.sum(dim, /*keepdim=*/true);
    return axis.mode == PaddingMode::kReflect ? padding.flip(dim) : padding;
  };
  const auto [before, after] = repeated_ends(samples, dim, axis);
  before.add_(as_end(padded.slice(dim, 0, axis.before)));
  after.add_(as_end(padded.slice(dim, axis.before + axis.size)));
  return samples;
}

TapReach tap_reach(const Axis& axis, int64_t tap) {
  const Placement input = axis.placement(Role::kInput);
  const int64_t offset = tap * axis.dilation - axis.before - input.first;
  const auto outputs_before = [&](int64_t sample) {
    return std::min(divide_up(std::max<int64_t>(sample - offset, 0), axis.stride), axis.outputs());
  };
  const int64_t first = outputs_before(0);
  return {offset + first * axis.stride, first, outputs_before(input.count) - first};
}

at::Tensor PeriodicAxis::embed(const at::Tensor& samples, int64_t dim, Role role) const {
  const Placement placement = axis.placement(role);
  const bool padded = role == Role::kInput && axis.repeats_samples();
  at::DimVector sizes(samples.sizes());
  sizes[dim] = fft_size;
  at::Tensor periodic = samples.new_zeros(sizes);
  placed(periodic, dim, placement).copy_(padded ? pad(samples, dim, axis) : samples);
  if (placement.first >= 0) return periodic;
  return rotate(periodic, dim, -placement.first, wrap == Wrap::kNegacyclic, false);
}

at::Tensor PeriodicAxis::extract(const at::Tensor& periodic, int64_t dim, Role role) const {
  const Placement placement = axis.placement(role);
  const at::Tensor unwrapped =
      placement.first >= 0
          ? periodic
          : rotate(periodic, dim, fft_size + placement.first, false, wrap == Wrap::kNegacyclic);
  const at::Tensor samples = placed(unwrapped, dim, placement);
  return role == Role::kInput && axis.repeats_samples() ? fold(samples, dim, axis) : samples;
}

}  // namespace halfwave
