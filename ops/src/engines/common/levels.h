// The levels of core/noise.h as tensors, and how the engines that are made of ATen's operators
// find them.
#pragma once

#include "kernels/core/repair.h"
#include "ops/src/engines/engine.h"

namespace halfwave {

// With a last axis of three numbers after these. Undefined unless the job is checked.
at::Tensor empty_levels(const Job& job, at::IntArrayRef sizes, const at::Tensor& like);

// Contiguous, for a result that is cut so. A filter's gradient has one term.
Noise empty_noise(const Job& job, const Tiling& tiling, Role made, const at::Tensor& like);

template <class Record>
Record* records_of(const at::Tensor& levels) {
  return levels.defined() ? static_cast<Record*>(levels.data_ptr()) : nullptr;
}

// Along the last axis, into `norms` if that is given.
at::Tensor spectrum_norms(const at::Tensor& spectra, at::Tensor norms = {});

// The rest is in fp64. `gain` is the ratio of a spectrum's energy, along its last axis, to its
// plane's.
at::Tensor plane_energies(const at::Tensor& spectra, double gain);

// Two factors for each plane, on a new last axis. Their product with another plane's is the energy
// of the two planes' convolution as its noise counts it: see PlaneNorms in dense/shape.h.
at::Tensor energy_factors(const at::Tensor& spectra, double gain, double points,
                          double coherence = 1);

// These take norms, which broadcast. The second adds to levels that started as zeros.
void set_levels(const at::Tensor& levels, const at::Tensor& product, const at::Tensor& source,
                const at::Tensor& peak);
void add_taps_level(const at::Tensor& levels, const at::Tensor& product);

}  // namespace halfwave
