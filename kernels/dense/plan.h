// The staged engine for dense and grouped layers: tiles, and the chunks that fit the workspace.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "kernels/core/planning/describe.h"
#include "kernels/core/tables.h"
#include "kernels/dense/shape.h"

namespace halfwave {

// The forward pass, or the backward one, whose two gradients share their tiles.
struct DensePass {
  bool backward = false;
  Tiling tiling{};
  // A line's FFT size is their product.
  int fft_rows = 0;
  int fft_columns = 0;
  // So many groups, channels of the result in each, and tiles of all the items go at a time.
  int64_t groups = 0;
  int64_t channels = 0;
  int64_t tiles = 0;
  int slices = 1;  // Of the sum that is the filter's gradient.

  [[nodiscard]] Role source() const { return backward ? Role::kOutput : Role::kInput; }
  [[nodiscard]] Role result() const { return backward ? Role::kInput : Role::kOutput; }
  [[nodiscard]] int points() const { return fft_rows * fft_columns; }
  // A peak is scaled into [2^e, 2^(e + 1)) for this e, which keeps a plane's norm under 2^15.
  [[nodiscard]] int peak_exponent() const;
};

namespace dense {

struct Plan {
  DensePass forward;
  DensePass backward;
  Chunks chunks{};  // What the passes come to.

  [[nodiscard]] const DensePass& making(Role role) const {
    return role == Role::kOutput ? forward : backward;
  }
  [[nodiscard]] Tilings tilings() const {
    return {.by_role = {backward.tiling, backward.tiling, forward.tiling}};
  }
};

Supported<Plan> plan(const Job& job);
PerResult<double> cost(const Job& job, const Plan& plan);
void describe(std::ostream& text, const Job& job, const Plan& plan, Role made);
inline int64_t workspace(const Job& /*job*/, const Plan& plan) { return plan.chunks.workspace; }
inline AxisPlans fft_sizes(const Plan& plan, Role made) {
  return plan.making(made).tiling.fft_sizes;
}

}  // namespace dense

// A pass, with all that its sizes follow from.
struct DenseTask {
  const Problem& problem;
  const DensePass& pass;
  Format precision;
  const Device& device;
  bool checked = false;

  [[nodiscard]] int64_t channels(Role role) const {
    return role == Role::kInput ? problem.group_inputs : problem.group_outputs;
  }
  [[nodiscard]] int64_t summed() const { return channels(pass.source()); }
  [[nodiscard]] int64_t made() const { return channels(pass.result()); }
  [[nodiscard]] int64_t all_tiles() const { return problem.batch * pass.tiling.count(); }
  // The planes in one channel of a tile, or of a filter.
  [[nodiscard]] int64_t depth(Role role) const {
    return problem.rank == 3 ? pass.tiling.axes[0].tile.length(role) : 1;
  }
  // Whether the kernel that inverts also multiplies.
  [[nodiscard]] bool sums_few() const { return problem.rank < 3 && summed() <= kQuad; }
};

// Offsets in bytes. The filters have a space of their own, which may be kept; their spectra start
// that, and the source's start the workspace.
struct DenseWorkspace {
  explicit DenseWorkspace(const DenseTask& task);

  [[nodiscard]] int64_t total() const { return filter_bytes + bytes; }

  int64_t filter_norms;
  int64_t filter_exponents;
  int64_t filter_bytes;
  int64_t result;  // The input's spectra take its place for the filter's gradient.
  int64_t sums;
  int64_t source_norms;
  int64_t result_norms;
  int64_t sum_norms;
  int64_t scales;
  int64_t bytes;
};

// The blocks that find the peak of one item's group.
int peak_parts(const Problem& problem, Role role);

// Why no plan can serve the problem, or nothing if one may.
std::string_view dense_unsupported_reason(const Problem& problem, Format precision,
                                          const Device& device);

// The fastest tiles under the workspace limit, if any fit the card, in chunks that take at most
// `room` of it. Only where no chunks do that does the plan exceed it. For `lead`, see
// core/planning/sharing.h.
std::optional<dense::Plan> plan_dense(const Problem& problem, Format precision,
                                      const Device& device, int64_t workspace_limit, int64_t room,
                                      double lead = 1);

// On an H200, to make the pass's own result, the filter's gradient, or both.
double dense_seconds(const DenseTask& task, bool result, bool filter_gradient);
// What the levels of a result take, beyond those of a narrow layer.
double dense_levels_seconds(const DenseTask& task, Role made);

// Where one tensor's samples lie in a tile.
struct DenseLayout {
  DenseLayout(const Problem& problem, const DensePass& pass, Role role);

  int fft_rows;
  int fft_columns;
  Placement rows;
  Placement columns;
  int spacing = 0;  // Of a line's samples; 0 for a plane.
  bool taps;
  // Gives conjugate spectra. One factor of each product has those, so no kernel conjugates.
  bool mirrored;

  auto operator<=>(const DenseLayout&) const = default;
};

// The FFT is `rows plane columns^T`, and the inverse FFT its transpose.
struct DenseMatrices {
  explicit DenseMatrices(const DenseLayout& layout);

  Matrix rows;
  Matrix columns;
  std::vector<std::complex<double>> twiddles;  // [frequency of the rows][column], for a line.
};

// The filter's gradient is the sum of the signal's spectra times the conjugates of the input's, and
// so is the conjugate of its spectrum.
inline DenseLayout mirrored(DenseLayout layout) {
  layout.mirrored = true;
  return layout;
}

}  // namespace halfwave
