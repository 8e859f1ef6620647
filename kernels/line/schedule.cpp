#include "kernels/line/launch.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "kernels/line/plan.h"

namespace halfwave {
namespace {

constexpr int64_t kMostChunkBytes = int64_t{1} << 36;     // Keeps counts of columns in 32 bits.
constexpr int64_t kFreePartialBytes = int64_t{16} << 20;  // For the slices of the taps' gradient.

}  // namespace

LineSchedule::LineSchedule(const Problem& problem, const line::Plan& plan, LineGoal goal,
                           const Device& device, int64_t workspace_limit)
    : problem_(problem),
      plan_(plan),
      goal_(goal),
      device_(device),
      tiles_(plan.tiles(problem.axes()[0], goal.backward)),
      items_(static_cast<int>(problem.batch) * tiles_),
      chunk_channels_(problem.groups) {
  const int64_t limit = std::min(workspace_limit, kMostChunkBytes);
  if (goal.grad_taps) {
    const Axis& axis = problem.axes()[0];
    const int64_t input_bytes = problem.batch * problem.groups * axis.size * problem.dtype.bytes();
    int64_t most = std::max(kFreePartialBytes, input_bytes / 10) / (4 * problem.groups * axis.taps);
    if (plan.staged()) most = std::min(most, limit / line_bytes(plan) - lines_per_channel() + 1);
    LineShape shape = plain_shape();
    shape.makes_result = goal.result && arrange(shape, device);
    slices_ = choose_slices(arrange(shape, device).value(), problem.groups, most);
  }
  if (plan.staged()) {
    const int64_t most = std::max<int64_t>(limit / line_bytes(plan) / lines_per_channel(), 1);
    // Chunks of a transposed view keep to whole sectors where they can.
    const int64_t unit =
        most < problem.groups ? std::min<int64_t>(std::bit_floor<uint64_t>(most), 16) : 1;
    chunk_channels_ =
        round_up(divide_up(problem.groups, divide_up(problem.groups, most / unit * unit)), unit);
  }
}

int64_t LineSchedule::most_items(const Problem& problem, const line::Plan& plan,
                                 int64_t workspace_limit) {
  if (!plan.staged()) return problem.batch;
  const int64_t lines = std::min(workspace_limit, kMostChunkBytes) / line_bytes(plan);
  const Axis& axis = problem.axes()[0];
  const int item_lines = greater(plan.tiles(axis, false), 2 * plan.tiles(axis, true));
  return std::max<int64_t>(std::min((lines - 2) / item_lines, problem.batch), 1);
}

LineShape LineSchedule::plain_shape() const {
  LineShape shape;
  shape.backward = goal_.backward;
  shape.makes_result = goal_.result;
  shape.makes_grad_taps = goal_.grad_taps;
  shape.operand = plan_.operand;
  shape.group_warps = plan_.radices.group_warps;
  shape.down = plan_.radices.down;
  shape.across = plan_.radices.across;
  return shape;
}

int64_t LineSchedule::lines_per_channel() const {
  return int64_t{items_} + (goal_.result ? 1 : 0) + (goal_.grad_taps ? items_ + slices_ : 0);
}

int64_t LineSchedule::workspace_bytes() const {
  return chunk_channels_ * lines_per_channel() * line_bytes(plan_);
}

// More slices even out the warp groups' loads, but each repeats the work on the taps.
int LineSchedule::choose_slices(const LineShape& shape, int64_t channels, int64_t most) const {
  constexpr int kMostRounds = 8;
  const int64_t warp_groups =
      shape.warp_groups *
      row_room(shape.blocks_per_multiprocessor, plan_.radices.rows(), shape.transpose.blocks);
  int best = 1;
  double least = std::numeric_limits<double>::infinity();
  for (int rounds = 0; rounds <= kMostRounds; ++rounds) {
    const int64_t wanted = std::max<int64_t>(std::min(rounds * warp_groups / channels, most), 1);
    const int64_t items = divide_up(int64_t{items_}, wanted);
    const int64_t slices = divide_up(int64_t{items_}, items);
    const double extra = shape.makes_grad_taps && slices > 1 ? 1.5 : 0.75;
    const double cost = static_cast<double>(divide_up(channels * slices, warp_groups)) *
                        (static_cast<double>(items) + extra);
    if (cost >= least) continue;
    least = cost;
    best = static_cast<int>(slices);
  }
  return best;
}

int64_t LineSchedule::line_bytes(const line::Plan& plan) {
  if (!plan.staged()) return 0;
  return int64_t{plan.fft_size()} * scalar_bytes(plan.operand) +
         int64_t{4} * (2 * plan.radices.rows() + kMostSegments);
}

int64_t LineSchedule::row_room(int blocks_per_multiprocessor, int rows, int cluster) const {
  return int64_t{cluster} *
         greater(device_.multiprocessors * blocks_per_multiprocessor / rows / cluster, 1);
}

}  // namespace halfwave
