#include "kernels/plan/plane_plan.h"

#include <algorithm>
#include <limits>

namespace halfwave {
namespace {

constexpr int kRegistersPerScheduler = 512;  // For each lane; a multiprocessor has four schedulers.
constexpr int kSharedBytesReserved = 1024;   // By the driver, for each block.

Scalar scalar_of(Format format) {
  return format == kFp16 ? Scalar::kFp16 : format == kBf16 ? Scalar::kBf16 : Scalar::kFp32;
}

PlaneExtent extent_of(const Problem& problem, Role role, int alignment) {
  const auto rows = static_cast<int>(problem.axes()[0].length(role));
  const auto columns = static_cast<int>(problem.axes()[1].length(role));
  int vector = greater(alignment / problem.dtype.bytes(), 1);
  while (columns % vector != 0) vector /= 2;
  return {round_up(rows, 8), round_up(columns, 8), vector};
}

// Zero padding gives the same tables at every size, but for columns that the kernel masks.
Axis size_class(Axis axis) {
  if (axis.repeats_samples()) return axis;
  const int64_t outputs = round_up(axis.outputs(), 8);
  axis.mode = PaddingMode::kZeros;
  axis.size = round_up(axis.size, 8);
  axis.after = (outputs - 1) * axis.stride + axis.span() - axis.before - axis.size;
  return axis;
}

bool sampled_alike(const Axis& axis) {
  return axis.placement(Role::kInput) == axis.placement(Role::kOutput);
}

// Registers that a thread needs, roughly: what it holds through the loop, and its working set.
int registers(const PlaneShape& shape) {
  const auto fragments = [&](int rows, int columns) { return shape.words(rows, columns) / 32; };
  const auto prefetch = [&](const PlaneExtent& plane) {
    return divide_up(plane.rows / 8, shape.team_warps()) * plane.columns *
           scalar_bytes(shape.data) / 16;
  };
  const int own = 16 * shape.strips;
  const int spectrum = own * shape.period_down / 32;
  const int analyses = shape.pass.grad_taps ? 2 : 1;
  const int distinct = shape.same_tables ? 1 : analyses;

  int count = 40 + prefetch(shape.source) + analyses * fragments(own, shape.source.rows);
  if (shape.held.across) count += distinct * fragments(own, shape.source.columns);
  if (shape.held.down) count += distinct * fragments(shape.period_down, shape.source.rows);
  if (shape.pass.grad_taps) count += spectrum + prefetch(shape.result);
  if (shape.pass.result) {
    count += fragments(own, shape.period_down);
    if (shape.held.filter) count += spectrum;
    if (shape.held.up) count += fragments(round_up(shape.result.rows, 16), shape.period_down);
    if (shape.held.back) count += fragments(shape.result.columns, shape.period_across);
  }
  return count;
}

void plan_teams(PlaneShape& shape, int64_t batch, const Device& device) {
  constexpr int kBudget = 128;
  shape.strips = shape.period_across / 16;
  if (registers(shape) > kBudget) shape.strips = 1;
  for (bool* held : {&shape.held.filter, &shape.held.across, &shape.held.down, &shape.held.up, &shape.held.back}) {
    *held = true;
    *held = registers(shape) <= kBudget;
  }

  const int warps = 4 * std::clamp(kRegistersPerScheduler / registers(shape), 2, 8);
  const int resident_teams = greater(warps / shape.team_warps(), 1);
  shape.teams = static_cast<int>(std::min<int64_t>({resident_teams, 4, batch}));
  while (shape.teams > 1 && shape.shared_bytes() > device.shared_bytes_per_block) --shape.teams;
  shape.blocks_per_multiprocessor = std::clamp(
      device.shared_bytes_per_multiprocessor / (shape.shared_bytes() + kSharedBytesReserved), 1,
      lesser(resident_teams / shape.teams, 16));
}

// Each slice repeats the filter's transform, so take only as many as fill the card.
int plan_slices(const Problem& problem, const PlaneShape& shape, const Device& device) {
  const int64_t room = int64_t{device.multiprocessors} * shape.blocks_per_multiprocessor;
  return static_cast<int>(
      std::clamp<int64_t>(room / problem.groups, 1, divide_up(problem.batch, shape.teams)));
}

}  // namespace

std::array<int, 27> PlaneKernel::shape_fields() const {
  // Binding every field by name stops compiling when one is added.
  const auto& [pass, data, operand, source, result, taps, period_down, period_across, peak_exponent,
               same_tables, strips, teams, blocks_per_multiprocessor, held] = shape;
  // clang-format off
  return {pass.backward, pass.result, pass.grad_taps, pass.grad_bias,
          static_cast<int>(data), static_cast<int>(operand),
          source.rows, source.columns, source.vector,
          result.rows, result.columns, result.vector,
          taps.rows, taps.columns, taps.vector,
          period_down, period_across, peak_exponent, same_tables,
          strips, teams, blocks_per_multiprocessor,
          held.filter, held.across, held.down, held.up, held.back};
  // clang-format on
}

std::string_view plane_obstacle(const Problem& problem, const Device& device) {
  if (!device.has_tensor_cores()) return "it needs a GPU of sm_80 or later and a build with CUDA";
  if (problem.rank != 2) return "it serves only 2-D convolution";
  if (!problem.depthwise()) return "it serves only depthwise layers, with one filter a channel";
  if (problem.dtype == kFp64) return "it does not read fp64 tensors";
  if (std::max(problem.batch, problem.groups) > std::numeric_limits<int>::max() / 2) {
    return "it takes fewer than 2^30 items and 2^30 channels";
  }
  for (const Axis& axis : problem.axes()) {
    if (std::max(axis.size, axis.outputs()) > kMaxPlaneSide) {
      return "it serves input and output planes of up to 64x64";
    }
    if (axis.shortest_period() > kMaxStageSize) {
      return "it serves axes of up to 128 points, padding included";
    }
  }
  return {};
}

PlaneLaunch plan_plane(const Problem& problem, const Plan& plan, PlanePass pass,
                       const Device& device, RowAlignment alignment) {
  PlaneLaunch launch;
  std::array<Axis, 2>& axes = launch.kernel.axes;
  axes = {size_class(problem.axes()[0]), size_class(problem.axes()[1])};

  PlaneShape& shape = launch.kernel.shape;
  shape.pass = pass;
  shape.data = scalar_of(problem.dtype);
  shape.operand = scalar_of(plan.precision);
  shape.source = extent_of(problem, pass.backward ? Role::kOutput : Role::kInput, alignment.source);
  shape.result = extent_of(problem, pass.backward ? Role::kInput : Role::kOutput, alignment.result);
  shape.taps = extent_of(problem, Role::kTaps, 1);
  shape.period_down = static_cast<int>(plan.axes[0].period);
  shape.period_across = static_cast<int>(plan.axes[1].period);
  shape.peak_exponent = peak_exponent(problem, plan.axes);
  shape.same_tables = shape.source == shape.result && std::ranges::all_of(axes, sampled_alike);

  plan_teams(shape, std::max<int64_t>(problem.batch, 1), device);
  if (!problem.empty()) launch.slices = plan_slices(problem, shape, device);
  launch.blocks = problem.groups * launch.slices;
  return launch;
}

}  // namespace halfwave
