#include "ops/src/error/factors.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/fft_fft.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/polar.h>

#include <numbers>

#include "ops/src/engines/common/numerics.h"
#include "ops/src/engines/common/placement.h"

namespace halfwave {
namespace {

// The factors that move a transform's frequencies to the half-integers, along `dim` of `like`.
at::Tensor half_step_shift(int64_t fft_size, const at::Tensor& like, int64_t dim) {
  const at::Tensor angles = at::arange(fft_size, like.options().dtype(at::kDouble))
                                .mul(-std::numbers::pi / static_cast<double>(fft_size));
  at::DimVector sizes(like.dim(), 1);
  sizes[dim] = fft_size;
  return at::polar(at::ones_like(angles), angles).view(sizes);
}

}  // namespace

Magnitudes measure(const Tiles& tiles, const at::Tensor& tensor, Role role) {
  const FftJob& job = tiles.job();
  const auto wrap = [&](int64_t axis) {
    const bool cyclic =
        job.engine == Engine::kVendor ||
        ((job.runs_cpu_kernels() || job.runs_passes()) && axis + 1 < job.problem.rank);
    return cyclic ? Wrap::kCyclic : Wrap::kNegacyclic;
  };
  at::Tensor periodic = tensor.to(at::kDouble);
  if (role == Role::kInput) periodic = tiles.padded(periodic);
  if (role != Role::kTaps) periodic = tiles.cut(periodic, role, tiles.all());
  for (int i = 0; i < job.problem.rank; ++i) {
    const PeriodicAxis axis{job.problem.axes()[i], covering_fft_size(job, i), wrap(i)};
    periodic = axis.embed(periodic, 2 + i, role);
  }
  at::Tensor spectrum = periodic;
  for (int64_t dim = 2; dim < periodic.dim(); ++dim) {
    if (wrap(dim - 2) == Wrap::kNegacyclic) {
      spectrum = spectrum.mul(half_step_shift(periodic.size(dim), periodic, dim));
    }
    spectrum = at::fft_fft(spectrum, std::nullopt, dim);
  }

  const auto in_groups = [&](const at::Tensor& values) {
    return values.unflatten(role == Role::kTaps ? 0 : 1, {job.problem.groups, -1});
  };
  spectrum = in_groups(spectrum.flatten(2));
  // A kernel's scale stops at the edge of the sums' range, so smaller planes count as this large.
  const double floor = job.sums().smallest_normal() * 0x1p16;
  return {.l1 = in_groups(periodic.flatten(2).abs().sum(2)).add(floor),
          .l2 = in_groups(plane_norms(periodic)).add(floor),
          .spectrum = spectrum,
          .peak = spectrum.abs().amax(-1)};
}

at::Tensor plane_norms(const at::Tensor& planes) {
  // The squares of doubles can leave their range.
  const at::Tensor lines = planes.flatten(2).abs().to(at::kDouble);
  const at::Tensor scale = power_of_two_below(lines.amax(2, true), kFp64.smallest_normal());
  return at::linalg_vector_norm(lines.div(scale), 2, 2).mul(scale.squeeze(2));
}

}  // namespace halfwave
