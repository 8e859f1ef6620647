#include "kernels/passes/transform.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "kernels/core/tables.h"

namespace halfwave::passes {
namespace {

struct Factors {
  AxisPlan plan;
  double cycles = std::numeric_limits<double>::infinity();
};

// Tries every falling sequence of radices.
void search_radices(int points, Factors trial, Scalar operand, Factors& best) {
  AxisPlan& plan = trial.plan;
  if (points == 1 && trial.cycles < best.cycles) best = trial;
  if (plan.stages == kMostStages) return;
  const int largest = plan.stages == 0 ? kLargestRadix : plan.radices[plan.stages - 1];
  const double so_far = trial.cycles;
  ++plan.stages;
  for (int radix = 2; radix <= std::min(largest, points); ++radix) {
    if (points % radix != 0) continue;
    plan.radices[plan.stages - 1] = radix;
    trial.cycles = so_far + stage_cycles(radix, operand);
    search_radices(points / radix, trial, operand, best);
  }
}

// With room to pad it.
bool fits(int64_t bytes, const Device& device) {
  return bytes + bytes / 8 <= device.shared_bytes_per_block;
}

// How many of an axis's lines a tile takes. A filter's spectrum is read with no bounds, so its
// tiles must divide it.
int chunk_of(int extent, int most, bool divides, int sector) {
  if (extent <= most) return extent;
  if (!divides)
    return most < sector ? divide_up(extent, divide_up(extent, most)) : most / sector * sector;
  for (const int unit : {sector, 1}) {
    for (int size = most / unit * unit; size > 0; size -= unit) {
      if (extent % size == 0) return size;
    }
  }
  return 1;
}

// It transforms the dimensions from `first` to `last`.
PassShape forward_pass(const Transform& transform, const SideAxes& samples, int columns, int first,
                       int last, const Device& device) {
  // Small tiles overlap each other best, but a tile of columns should take long runs of each row.
  const int tile_bytes = (last == kColumns ? 16 : 32) << 10;
  constexpr int kRunBytes = 64;  // Of a row, where the tile takes only some columns.
  constexpr int kSectorBytes = 32;
  PassShape pass{.operand = transform.operand, .forward = true, .twisted = transform.twisted};
  pass.source.element = pass.result.element = pass.operand;
  int bytes = pass.point_bytes();
  for (int axis = first; axis <= last; ++axis) {
    const AxisPlan& plan = transform.axes[axis - 1];
    Dimension& own = pass.dimension[axis];
    own.stages = plan.stages;
    for (int i = 0; i < plan.stages; ++i) own.stage[i].radix = plan.radices[i];
    own.reach[1] = plan.radices[0];
    own.reach[0] =
        lesser(divide_up(samples[axis - 1].end(), own.product(1, own.stages)), own.reach[1]);
    pass.source.axes[axis - 1] = samples[axis - 1];
    pass.result.axes[axis - 1] = {.count = own.size(), .period = own.size()};
    bytes *= own.size();
  }
  for (int axis = kColumns; axis >= 0; --axis) {
    if (axis >= first && axis <= last) continue;
    int most = greater(tile_bytes / bytes, 1);
    int sector = 1;
    if (axis == kColumns) {
      // Rows that are not aligned waste a sector of each run.
      const bool aligned = columns * pass.point_bytes() % kSectorBytes == 0;
      most = greater(most, kRunBytes / pass.point_bytes());
      if (!aligned && 2 * kRunBytes * (bytes / pass.point_bytes()) <= 2 * tile_bytes)
        most = greater(most, 2 * kRunBytes / pass.point_bytes());
      while (most > 1 && !fits(int64_t{most} * bytes, device)) most /= 2;
      sector = kSectorBytes / pass.point_bytes();
    }
    Dimension& own = pass.dimension[axis];
    if (axis == 0) {
      // A convolution's planes each have their own filter and their own levels.
      own.stage[0].radix = transform.twisted || pass.chunks() > 1 ? 1 : most;
    } else {
      const int extent = axis == kColumns ? columns
                         : axis > last    ? transform.points(axis - 1)
                                          : samples[axis - 1].count;
      own.stage[0].radix = chunk_of(extent, most, transform.twisted && axis > last, sector);
      own.chunks = divide_up(extent, own.size());
      pass.source.axes[axis - 1] = pass.result.axes[axis - 1] = {.count = extent, .period = extent};
    }
    own.reach[0] = own.reach[1] = own.size();
    bytes *= own.size();
  }
  for (int axis = 0; axis < 3; ++axis)
    pass.source.axes[axis].cut = last == kColumns ? samples[axis].cut : AxisCut{};
  return pass;
}

double side_bytes(const SideShape& side) {
  double bytes = side.column_bytes();
  for (const SideAxis& axis : side.axes) bytes *= axis.count;
  return bytes;
}

}  // namespace

// A stage moves each point through shared memory and gives it a twiddle, whatever its radix.
double stage_cycles(int radix, Scalar operand) {
  if (scalar_bytes(operand) == 2)
    return (0.1 + 0.0015 * radix + (radix > 16 ? 0.05 : 0)) * round_up(radix, 4) / radix;
  double instructions = 12 + 16.0 / radix + radix / 8.0 + (radix > 20 ? 3 : 0);
  for (int prime = 2, rest = radix; rest > 1; ++prime) {
    for (; rest % prime == 0; rest /= prime) instructions += prime + (prime == 2 ? 0.6 : 2);
  }
  return instructions / (operand == Scalar::kFp64 ? 48 : 128);
}

std::optional<AxisPlan> radices_for(int64_t points, Scalar operand, Scalar widest,
                                    const Device& device) {
  if (points < 2 || !fits(2 * points * scalar_bytes(widest), device)) return std::nullopt;
  Factors best;
  search_radices(static_cast<int>(points), {.plan = {.complex = true}, .cycles = 0}, operand, best);
  AxisPlan& plan = best.plan;
  if (plan.stages == 0) return std::nullopt;
  // The last digit's points lie together, so it should make the widest vectors.
  const auto twos = [](unsigned radix) { return std::countr_zero(radix); };
  for (auto* next = plan.radices.begin(); next != plan.radices.begin() + plan.stages; ++next)
    std::rotate(std::ranges::upper_bound(plan.radices.begin(), next, twos(*next), {}, twos), next,
                next + 1);
  return plan;
}

double Transform::gain() const {
  double gain = 1;
  for (const AxisPlan& axis : axes) {
    for (int i = 0; i < axis.stages; ++i) gain *= butterfly_gain(axis.radices[i]);
  }
  return gain;
}

int Transform::points(int axis) const {
  int points = 1;
  for (int i = 0; i < axes[axis].stages; ++i) points *= axes[axis].radices[i];
  return points;
}

std::vector<PassShape> forward_passes(const Transform& transform, const SideAxes& samples,
                                      int columns, const Device& device) {
  // The first pass takes whole planes or volumes while a multiprocessor holds three, so that one's
  // arithmetic hides another's loads.
  const int64_t room = device.shared_bytes_per_multiprocessor /
                       (transform.round_trip && scalar_bytes(transform.operand) == 2 ? 3 : 6) * 2;
  int first = kColumns;
  int64_t bytes = int64_t{2} * scalar_bytes(transform.operand) * transform.points(2);
  while (first > 1 && transform.axes[first - 2].stages > 0) {
    bytes *= transform.points(first - 2);
    if (bytes > room) break;
    --first;
  }
  std::vector<PassShape> passes{forward_pass(transform, samples, columns, first, kColumns, device)};
  for (int axis = first - 1; axis >= 1 && transform.axes[axis - 1].stages > 0; --axis)
    passes.push_back(forward_pass(transform, samples, columns, axis, axis, device));
  return passes;
}

std::vector<PassShape> inverted(std::vector<PassShape> passes) {
  std::ranges::reverse(passes);
  for (PassShape& pass : passes) {
    std::swap(pass.forward, pass.inverse);
    std::swap(pass.source, pass.result);
    for (Dimension& each : pass.dimension) std::swap(each.reach[0], each.reach[1]);
  }
  return passes;
}

double pass_seconds(const PassShape& pass, double planes, const Device& device) {
  const double slowdown = pass.operand == Scalar::kFp64 ? device.fp64_slowdown / 2.0
                          : pass.on_tensor_cores()      ? (1 + device.mma_slowdown()) / 2
                                                        : 1;
  const double cycles_a_second = 1.7e9 * device.clock_speed() / slowdown;
  const double transfer_cycles = 0.012 * pass.point_bytes();
  double cycles = 0;  // Of a tile.
  for (const bool inverse : {false, true}) {
    if (!(inverse ? pass.inverse : pass.forward)) continue;
    for (int axis = 1; axis <= kColumns; ++axis) {
      const Dimension& own = pass.dimension[axis];
      double points = 1;
      for (int other = 0; other <= kColumns; ++other) {
        const Dimension& each = pass.dimension[other];
        points *= other < axis ? each.reach[inverse] * each.product(1, each.digits()) : each.size();
      }
      for (int i = 0; i < own.stages; ++i)
        cycles += points * stage_cycles(own.stage[i].radix, pass.operand);
    }
  }
  int points = 1;
  for (const Dimension& each : pass.dimension) points *= each.size();
  cycles += 2 * transfer_cycles * points;

  const double tiles = planes * pass.chunks() / pass.dimension[0].size();
  const double arithmetic = std::ceil(tiles / device.multiprocessors) * cycles / cycles_a_second;
  const Dimension& columns = pass.dimension[kColumns];
  const double scatter = columns.chunks > 1 ? 1 + 16.0 / (columns.size() * pass.point_bytes()) : 1;
  const double traffic =
      planes * (side_bytes(pass.source) + side_bytes(pass.result)) * scatter / device.bandwidth();
  // Blocks overlap each other's loads and arithmetic, if a multiprocessor holds several.
  const int blocks = device.shared_bytes_per_multiprocessor / (points * pass.point_bytes());
  const double overlapped =
      std::max(arithmetic, traffic) + std::min(arithmetic, traffic) / std::clamp(blocks, 1, 4);
  return device.call_seconds() * 0.6 + 0.8 * overlapped;
}

}  // namespace halfwave::passes
