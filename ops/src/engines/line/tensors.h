// The line kernels' tiles and tables as tensors, for the simulated engine and the error model.
#pragma once

#include "kernels/line/plan.h"
#include "ops/src/engines/engine.h"

namespace halfwave {

// The tiles of one pass of a job with a line::Plan.
struct LineTiles {
  const Job& job;
  const line::Plan& plan;
  bool backward;

  // From [items, channels, length] to [items, channels, tiles, FFT size], and back. Filters are
  // one item with one tile. On the way back, what lies in a repeating padding is folded.
  [[nodiscard]] at::Tensor cut(const at::Tensor& samples, Role role) const;
  [[nodiscard]] at::Tensor paste(const at::Tensor& tiles, Role role) const;
};

// Each row's real matrix for one stage, in float64: see line/tables.cuh. The last stage has one
// for all rows, and twiddles [rows, radix] before it.
at::Tensor line_matrices(const LineRadices& radices, int stage, at::Device device);
at::Tensor line_twiddles(const LineRadices& radices, at::Device device);

// exp(-2 pi i turns)
at::Tensor roots_of_unity(const at::Tensor& turns);

}  // namespace halfwave
