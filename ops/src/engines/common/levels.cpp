#include "ops/src/engines/common/levels.h"

#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/view_as_real.h>

#include <cmath>

namespace halfwave {

at::Tensor empty_levels(const Job& job, at::IntArrayRef sizes, const at::Tensor& like) {
  if (!job.checked()) return {};
  at::DimVector all(sizes);
  all.push_back(3);
  return like.new_empty(all, job.problem.dtype == kFp64 ? at::kDouble : at::kFloat);
}

Noise empty_noise(const Job& job, const Tiling& tiling, Role made, const at::Tensor& like) {
  if (!job.checked()) return {};
  const Problem& problem = job.problem;
  const int64_t outputs = problem.groups * problem.group_outputs;
  const int64_t channels = made == Role::kInput ? problem.groups * problem.group_inputs : outputs;
  return {made == Role::kTaps ? empty_levels(job, {outputs, problem.group_inputs, 1}, like)
                              : empty_levels(job, {problem.batch, channels, tiling.count()}, like),
          noise_model(job, tiling, made)};
}

at::Tensor spectrum_norms(const at::Tensor& spectra, at::Tensor norms) {
  const at::Tensor parts = at::view_as_real(spectra.resolve_conj());
  if (!norms.defined()) norms = parts.new_empty(0);
  // A CPU is quick only along one axis.
  if (spectra.stride(-1) == 1) return at::linalg_vector_norm_out(norms, parts.flatten(-2), 2, -1);
  return at::linalg_vector_norm_out(norms, parts, 2, at::IntArrayRef{-2, -1});
}

at::Tensor plane_energies(const at::Tensor& spectra, double gain) {
  return spectrum_norms(spectra).to(at::kDouble).square_().div_(gain);
}

at::Tensor energy_factors(const at::Tensor& spectra, double gain, double points, double coherence) {
  const at::Tensor parts = at::view_as_real(spectra.resolve_conj());
  const at::Tensor powers =
      parts.select(-1, 0).square().addcmul_(parts.select(-1, 1), parts.select(-1, 1));
  // A spectrum holds one of each pair of conjugate frequencies.
  const at::Tensor coherent =
      at::linalg_vector_norm(powers, 2, -1).mul_(coherence * std::sqrt(points / 2));
  return at::stack({powers.sum(-1), coherent}, -1).to(at::kDouble).div_(gain);
}

void set_levels(const at::Tensor& levels, const at::Tensor& product, const at::Tensor& source,
                const at::Tensor& peak) {
  levels.select(-1, 0).copy_(product);
  levels.select(-1, 1).copy_(source);
  levels.select(-1, 2).copy_(peak);
}

void add_taps_level(const at::Tensor& levels, const at::Tensor& product) {
  levels.select(-1, 2).hypot_(product.to(levels.scalar_type()));
}

}  // namespace halfwave
