// The staged engine for large filters in two and three dimensions.
#pragma once

#include "kernels/core/describe.h"
#include "kernels/core/tensor_view.h"
#include "kernels/passes/transform.h"

namespace halfwave::passes {

struct Plan {
  Tilings tilings;
  // Its items are tiles of items.
  PerResult<Chunks> chunks;
};

Supported<Plan> plan(const Job& job);
PerResult<double> cost(const Job& job, const Plan& plan);
void describe(std::ostream& text, const Job& job, const Plan& plan, Role made);
inline int64_t workspace(const Job& /*job*/, const Plan& plan) {
  return std::max(
      {plan.chunks.output.workspace, plan.chunks.input.workspace, plan.chunks.taps.workspace});
}
inline AxisPlans fft_sizes(const Plan& plan, Role made) {
  return plan.tilings.making(made).fft_sizes;
}

// How one result is made. Two roles are transformed, and the sum of their products is inverted.
struct Route {
  Route(const Job& job, const Tiling& tiling, Role made);

  // Whether the pass that ends the signal's transform also multiplies, and starts the inverse.
  [[nodiscard]] bool fuses() const { return made != Role::kTaps && job.problem.depthwise(); }
  // The planes of a role, within a chunk.
  [[nodiscard]] Plane planes(Role role, const Chunks& chunk) const;
  [[nodiscard]] Chunks whole() const;

  const Job& job;
  const Tiling& tiling;
  Role made;
  Role signal;
  Role filter;
  // Taps are never rounded to 16 bits. Where the route fuses, the signal has all the passes.
  PerResult<Transform> transforms;
  PerResult<std::vector<PassShape>> passes;
};

// Offsets in bytes.
struct Workspace {
  Workspace(const Route& route, const Chunks& chunk);

  PerResult<int64_t> sizes;
  PerResult<int64_t> spectra;
  int64_t energies = 0;
  int energy_parts = 0;  // The most for a plane.
  int64_t bytes = 0;
};

struct Tensors {
  // The input's gradient has its padding, where that is to be folded.
  PerResult<TensorView> values;
  TensorView bias{};
  std::byte* workspace = nullptr;
  void* levels = nullptr;  // Contiguous, if the job is checked.
  // Where the job stands in for repairs: [any, each group, each item's groups].
  const bool* wanted = nullptr;
};

void convolve(const Job& job, const Plan& plan, Role made, const Tensors& tensors,
              const Launcher& launch);

}  // namespace halfwave::passes
