// The staged engine for large filters in two and three dimensions. The vendor engine in fp32 is the
// same on a GPU, with cuFFT in place of the passes.
#pragma once

#include "kernels/core/planning/describe.h"
#include "kernels/core/tensor_view.h"
#include "kernels/passes/transform.h"

namespace halfwave::passes {

struct Plan {
  Tilings tilings;
  // Its items are tiles of items.
  PerResult<Chunks> chunks;
  std::optional<Chunks> joint{};  // Where both gradients can share the spectra of the output's.
};

Supported<Plan> plan(const Job& job);
PerResult<double> cost(const Job& job, const Plan& plan);
void describe(std::ostream& text, const Job& job, const Plan& plan, Role made);
inline int64_t workspace(const Job& /*job*/, const Plan& plan) {
  return std::max({plan.chunks.output.workspace, plan.chunks.input.workspace,
                   plan.chunks.taps.workspace, plan.joint.value_or(Chunks()).workspace});
}
inline AxisPlans fft_sizes(const Plan& plan, Role made) {
  return plan.tilings.making(made).fft_sizes;
}

// How one result is made. Two roles are transformed, and the sum of their products is inverted.
struct Route {
  // One that `follows` the weight's gradient finds the signal's spectra made.
  Route(const Job& job, const Tiling& tiling, Role made, bool follows = false);

  [[nodiscard]] bool uses_library() const { return job.engine == Engine::kVendor; }
  [[nodiscard]] int64_t positions() const { return point_count(tiling.fft_sizes); }

  // Whether the pass that ends the signal's transform also multiplies, and starts the inverse.
  [[nodiscard]] bool fuses() const {
    return made != Role::kTaps && job.problem.depthwise() && !uses_library();
  }
  // The planes of a role, within a chunk.
  [[nodiscard]] Plane planes(Role role, const Chunks& chunk) const;
  [[nodiscard]] Chunks whole() const;

  const Job& job;
  const Tiling& tiling;
  Role made;
  Role signal;
  Role filter;
  bool follows;
  PerResult<SideShape> tensors;
  // Taps are never rounded to 16 bits. Where the route fuses, the result's first pass filters.
  PerResult<Transform> transforms;
  PerResult<std::vector<PassShape>> passes;
};

// Offsets in bytes.
struct Workspace {
  Workspace(const Route& route, const Chunks& chunk);

  PerResult<int64_t> sizes;
  PerResult<int64_t> spectra;
  int64_t filters = 0;  // As a pass that filters reads them.
  int64_t periods = 0;  // For the library.
  int64_t energies = 0;
  int energy_parts = 0;  // The most for a plane.
  int64_t bytes = 0;
  int64_t library_bytes = 0;  // What it may take for itself.
};

// The bytes that a call must give.
int64_t allocation(const Job& job, const Plan& plan, Role made, bool joint = false);

struct Tensors {
  // The input's gradient has its padding, where that is to be folded.
  PerResult<TensorView> values;
  TensorView bias{};
  void* levels = nullptr;  // Contiguous, if the job is checked.
  // Where the job stands in for repairs: [any, each group, each item's groups].
  const bool* wanted = nullptr;
};

struct Runner {
  Launcher launch;
  // Transforms so many contiguous periods to their half spectra, or back, with no normalisation.
  std::function<void(void* periods, void* spectra, int64_t count, bool inverse)> library{};
  std::byte* workspace = nullptr;
};

void convolve(const Job& job, const Plan& plan, Role made, const Tensors& tensors,
              const Runner& runner);
// The plan must be joint.
void make_gradients(const Job& job, const Plan& plan, const Tensors& of_taps,
                    const Tensors& of_input, const Runner& runner);

}  // namespace halfwave::passes
