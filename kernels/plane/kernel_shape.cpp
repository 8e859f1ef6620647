// What a kernel must know of a problem and its tiles.
#include <algorithm>
#include <numeric>

#include "kernels/plane/arrangement.h"

namespace halfwave {
namespace {

// Zero padding gives the same tables at every size, but for columns that the kernel masks.
Axis size_class(const AxisTiles& tiles) {
  Axis axis = tiles.tile;
  if (!tiles.whole || axis.repeats_samples()) return axis;
  const int64_t outputs = round_up(axis.outputs(), 8);
  axis.mode = PaddingMode::kZeros;
  axis.size = round_up(axis.size, 8);
  axis.after = (outputs - 1) * axis.stride + axis.span() - axis.before - axis.size;
  return axis;
}

bool sampled_alike(const Axis& axis) {
  return axis.placement(Role::kInput) == axis.placement(Role::kOutput);
}

class SideMaker {
 public:
  SideMaker(const PlaneTask& task, const Tiling& tiling) : task_(task), tiling_(tiling) {}

  [[nodiscard]] PlaneSide side(Role role, bool written) const {
    // A gradient that is to be folded is written with its padding, in fp32.
    const bool padded = written && role == Role::kInput && folds_gradient(problem_, tiling_);
    PlaneSide side{.extent = {round_up(tiling_.axes[down_].window(role).count, 8),
                              round_up(tiling_.axes[across_].window(role).count, 8)},
                   .data = padded ? Scalar::kFp32 : scalar_of(problem_.dtype),
                   .channels_last = problem_.channels_last && !padded,
                   .down = cut(down_, role, padded),
                   .across = cut(across_, role, padded)};
    side.extent.vector = side.channels_last ? 2 : vector(side, role, padded);
    if (problem_.rank < 3) return side;

    side.deep = cut(0, role, padded);
    const Axis& depth = tiling_.axes[0].tile;
    // An output needs all its inputs first. Gradients go the other way, through the padding.
    const int64_t lag = task_.pass.backward ? -depth.before : depth.taps - 1;
    side.delay = static_cast<int>(std::max<int64_t>(role == Role::kOutput ? lag : -lag, 0));
    side.every = role == Role::kOutput ? static_cast<int>(depth.stride) : 1;
    return side;
  }

  [[nodiscard]] PlaneSide taps() const {
    const auto taps = [&](int axis) { return round_up(static_cast<int>(axes_[axis].taps), 8); };
    return {{taps(down_), taps(across_)}, scalar_of(problem_.dtype)};
  }

 private:
  [[nodiscard]] AxisCut cut(int axis, Role role, bool padded) const {
    if (tiling_.axes[axis].whole) return {};
    AxisCut cut{tiling_.axes[axis].window(role)};
    if (role != Role::kInput || !axes_[axis].repeats_samples()) return cut;
    const auto before = static_cast<int>(axes_[axis].before);
    if (!padded) return {cut.window, axes_[axis].mode, before, static_cast<int>(axes_[axis].after)};
    cut.window.first += before;
    return cut;
  }

  [[nodiscard]] int vector(const PlaneSide& side, Role role, bool padded) const {
    const Window& window = side.across.window;
    if (window.pitch > 1 || side.across.mode != PaddingMode::kZeros) return 1;
    const Axis& axis = axes_[across_];
    const bool cut = !side.across.whole();
    int64_t vector = greater((padded ? 16 : task_.alignment) / scalar_bytes(side.data), 1);
    vector = std::gcd(vector, padded && cut ? axis.padded() : axis.length(role));
    return static_cast<int>(cut ? std::gcd(vector, window.first | window.step | window.count)
                                : vector);
  }

  const PlaneTask& task_;
  const Tiling& tiling_;
  const Problem& problem_ = task_.problem;
  std::span<const Axis> axes_ = problem_.axes();
  int down_ = problem_.rank - 2;
  int across_ = problem_.rank - 1;
};

int last_step(const PlaneSide& side) {
  return side.delay + (side.deep.window.count - 1) * side.every;
}

}  // namespace

PlaneKernel plane_kernel(const PlaneTask& task, const Tiling& tiling) {
  const Problem& problem = task.problem;
  const int down = problem.rank - 2;
  const bool backward = task.pass.backward;
  const SideMaker sides(task, tiling);
  PlaneKernel kernel{
      .shape = {.pass = task.pass,
                .operand = operand_of(task.precision),
                .source = sides.side(backward ? Role::kOutput : Role::kInput, false),
                .result = sides.side(backward ? Role::kInput : Role::kOutput, true),
                .input = sides.side(Role::kInput, false),
                .taps = sides.taps(),
                .fft_rows = static_cast<int>(tiling.fft_sizes[down].fft_size),
                .fft_columns = static_cast<int>(tiling.fft_sizes[down + 1].fft_size),
                .depth_taps = problem.rank == 3 ? static_cast<int>(problem.axes()[0].taps) : 1,
                .peak_exponent = peak_exponent(tile_problem(problem, tiling), tiling.fft_sizes)},
      .axes = {size_class(tiling.axes[down]), size_class(tiling.axes[down + 1])}};
  PlaneShape& shape = kernel.shape;
  shape.steps = 1 + greater(last_step(shape.source), last_step(shape.result));
  shape.same_tables =
      shape.source.extent == shape.input.extent && std::ranges::all_of(kernel.axes, sampled_alike);
  return kernel;
}

}  // namespace halfwave
