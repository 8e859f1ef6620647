#include "kernels/plan/plane_plan.h"

#include <algorithm>
#include <limits>

namespace halfwave {
namespace {

constexpr int kRegistersPerMultiprocessor = 2048;  // For each lane.
constexpr int kSharedBytesReserved = 1024;         // By the driver, for each block.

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

// Registers that a thread needs at the height of the loop, roughly.
int registers(const PlaneShape& shape) {
  constexpr int kAddressesAndSums = 36;
  const auto fragments = [&](int rows, int columns) { return shape.words(rows, columns) / 32; };
  const int own = 16 * shape.strips;
  const int spectrum = own * shape.period_down / 32;
  const auto held_analysis = [&](const PlaneExtent& plane) {
    return (shape.held.across ? fragments(own, plane.columns) : 0) +
           (shape.held.down ? fragments(shape.period_down, plane.rows) : 0);
  };

  int count = kAddressesAndSums + held_analysis(shape.source);
  int halves = fragments(own, shape.source.rows);
  if (shape.pass.grad_taps) {
    halves += fragments(own, shape.result.rows);
    count += spectrum + (shape.same_tables ? 0 : held_analysis(shape.result));
  }
  if (shape.pass.result) {
    count += fragments(own, shape.period_down) + (shape.held.filter ? spectrum : 0);
    if (shape.held.up) count += fragments(round_up(shape.result.rows, 16), shape.period_down);
    if (shape.held.back) count += fragments(shape.result.columns, shape.period_across);
  }
  return count + (shape.fetches_late() ? greater(halves, shape.fetch_words())
                                       : halves + shape.fetch_words());
}

// Gives a warp its share of a plane, and returns how many warps a multiprocessor can then hold.
int plan_warps(PlaneShape& shape) {
  // A warp on its own reads each table once a plane and meets no barrier, so it wins if it fits.
  constexpr int kMostForOneWarp = 215;
  shape.strips = shape.period_across / 16;
  if (registers(shape) > kMostForOneWarp) shape.strips = 1;

  const auto budget = [](int warps) { return kRegistersPerMultiprocessor / warps / 8 * 8; };
  const bool alone = shape.team_warps() == 1;
  int warps = 8;
  for (const int more : {12, 16, 32}) {
    if (registers(shape) * (alone ? 9 : 10) / 8 <= budget(more)) warps = more;
  }
  const auto hold_if_room = [&](bool& table) {
    constexpr int kMostWithTables = 190;
    table = true;
    table = registers(shape) <= lesser(budget(warps), kMostWithTables);
  };
  HeldTables& held = shape.held;
  if (alone) {
    for (bool* table : {&held.across, &held.down, &held.up, &held.back}) hold_if_room(*table);
  }
  // To hold the filter, each team must transform it, which pays only for a single strip.
  if (shape.strips == 1) hold_if_room(held.filter);
  return warps;
}

// Teams in a block share its tables and sum their gradients on the chip, so take as many as still
// fill the card. Blocks that slice a channel's items each repeat the filter's transform.
void plan_grid(PlaneLaunch& launch, int warps, const Problem& problem, const Device& device) {
  constexpr int kMostTeams = 8;
  constexpr int kMostBlocks = 16;
  constexpr double kWorthwhile = 0.9;
  constexpr double kSecondWave = 1.15;  // Blocks that wait for room start with nothing in flight.
  const int64_t batch = std::max<int64_t>(problem.batch, 1);
  PlaneShape shape = launch.kernel.shape;
  const int resident = greater(warps / shape.team_warps(), 1);

  double best = std::numeric_limits<double>::infinity();
  for (shape.teams = lesser(resident, kMostTeams); shape.teams > 0;
       shape.teams = shape.teams > 4 ? 4 : shape.teams - 1) {
    const int bytes = shape.shared_bytes();
    if (shape.teams > 1 && (shape.teams > batch || bytes > device.shared_bytes_per_block)) continue;
    shape.blocks_per_multiprocessor =
        std::clamp(device.shared_bytes_per_multiprocessor / (bytes + kSharedBytesReserved), 1,
                   lesser(resident / shape.teams, kMostBlocks));
    const int64_t room = int64_t{device.multiprocessors} * shape.blocks_per_multiprocessor;
    const int64_t slices =
        std::clamp<int64_t>(room / problem.groups, 1, divide_up(batch, shape.teams));
    // In the time of one plane: the items, the filter, and the sum of the slices' gradients.
    const int64_t planes =
        divide_up(batch, slices * shape.teams) + 1 + (shape.pass.grad_taps && slices > 1 ? 2 : 0);
    // A multiprocessor's teams take turns, but fewer than 3/4 of its fill leave it waiting.
    const int64_t teams = divide_up(problem.groups * slices, device.multiprocessors) * shape.teams;
    const double cost = std::max(static_cast<double>(teams), 0.75 * resident) *
                        static_cast<double>(planes) * (problem.groups > room ? kSecondWave : 1);
    if (cost > kWorthwhile * best) continue;
    best = cost;
    launch.kernel.shape = shape;
    launch.slices = static_cast<int>(slices);
  }
  launch.blocks = problem.groups * launch.slices;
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

std::string_view plane_obstacle(const Problem& problem, Format precision, const Device& device) {
  if (precision != kFp32 && precision != kFp16 && precision != kBf16)
    return "it has only fp32, fp16 and bf16 operands";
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
  const Plan plan{
      .engine = Engine::kFused, .precision = precision, .axes = plan_matrix_axes(problem)};
  for (const PlanePass pass : {PlanePass::forward(), PlanePass{true, true, true, true}}) {
    // Misaligned rows take the most registers, and so leave the most to shared memory.
    const PlaneLaunch launch = plan_plane(problem, plan, pass, device, 1);
    if (launch.kernel.shape.shared_bytes() > device.shared_bytes_per_block) {
      return "this filter needs more shared memory than the card has";
    }
  }
  return {};
}

PlaneLaunch plan_plane(const Problem& problem, const Plan& plan, PlanePass pass,
                       const Device& device, int alignment) {
  PlaneLaunch launch;
  std::array<Axis, 2>& axes = launch.kernel.axes;
  axes = {size_class(problem.axes()[0]), size_class(problem.axes()[1])};

  PlaneShape& shape = launch.kernel.shape;
  shape.pass = pass;
  shape.data = scalar_of(problem.dtype);
  shape.operand = plan.splits_operands() ? Scalar::kSplit : scalar_of(plan.precision);
  shape.source = extent_of(problem, pass.backward ? Role::kOutput : Role::kInput, alignment);
  shape.result = extent_of(problem, pass.backward ? Role::kInput : Role::kOutput, alignment);
  shape.taps = extent_of(problem, Role::kTaps, 1);
  shape.period_down = static_cast<int>(plan.axes[0].period);
  shape.period_across = static_cast<int>(plan.axes[1].period);
  shape.peak_exponent = peak_exponent(problem, plan.axes);
  shape.same_tables = shape.source == shape.result && std::ranges::all_of(axes, sampled_alike);

  plan_grid(launch, plan_warps(shape), problem, device);
  return launch;
}

}  // namespace halfwave
