#include "kernels/core/repair.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <utility>

namespace halfwave {
namespace {

SumAxis sum_axis(const Axis& axis, Role made) {
  const auto narrow = [](int64_t count) { return static_cast<int>(count); };
  // Beside a lone sample, a stride or a dilation may be of any size.
  const int stride = narrow(std::min(axis.stride, axis.padded()));
  const int dilation = axis.taps > 1 ? narrow(axis.dilation) : 1;
  SumAxis sum{.results = narrow(axis.outputs()),
              .taps = narrow(axis.taps),
              .sources = narrow(axis.size),
              .step = axis.outputs() > 1 ? stride : 1,
              .tap_step = dilation,
              .first = narrow(-axis.before)};
  if (axis.repeats_samples()) {
    sum.mode = axis.mode;
    sum.before = narrow(axis.before);
    sum.after = narrow(axis.after);
  }
  if (made == Role::kTaps) {
    std::swap(sum.results, sum.taps);
    std::swap(sum.step, sum.tap_step);
  } else if (made == Role::kInput) {
    std::swap(sum.results, sum.sources);
    sum.spacing = std::exchange(sum.step, 1);
    sum.first = narrow(axis.before - axis.span() + 1);
    sum.folds = axis.repeats_samples();
  }
  return sum;
}

// As [items, groups, channels], or a weight as [inputs, groups, outputs].
SumTensor in_groups(const Problem& problem, Role role, const TensorView& view) {
  SumTensor tensor{view.data, view.item_stride, 0, view.channel_stride};
  std::ranges::copy(view.strides, tensor.strides);
  if (role == Role::kTaps) std::swap(tensor.item_stride, tensor.channel_stride);
  tensor.group_stride =
      tensor.channel_stride * (role == Role::kInput ? problem.group_inputs : problem.group_outputs);
  return tensor;
}

}  // namespace

SumTask direct_sum(const Problem& problem, Role made, const SumOperands& operands) {
  std::array<SumAxis, kMaxRank> axes{};
  for (int i = 0; i < problem.rank; ++i)
    axes[kMaxRank - problem.rank + i] = sum_axis(problem.axes()[i], made);
  const auto [depth, down, across] = axes;
  const Role source = made == Role::kInput ? Role::kOutput : Role::kInput;
  const Role filters = made == Role::kTaps ? Role::kOutput : Role::kTaps;

  const auto tensor = [&](Role role, const TensorView& view) {
    const bool reversed = made == Role::kInput && role == filters;
    SumTensor own = in_groups(problem, role, reversed ? view.reversed() : view);
    if (reversed || (made == Role::kTaps && role == source))
      std::swap(own.item_stride, own.channel_stride);
    return own;
  };
  const auto gated = [&](Role role) {
    return GatedTensor{tensor(role, operands.values[role]), tensor(role, operands.gates[role])};
  };
  const PerResult<int64_t> summed{problem.group_inputs, problem.group_outputs, problem.batch};
  Blocks blocks{.line = problem.rank == 1, .down = Divisor(divide_up(down.results, Blocks::kSide))};
  blocks.across = Divisor(divide_up(across.results, blocks.width()));
  blocks.count = Divisor(depth.results * blocks.down.value * blocks.across.value);
  return {
      {.depth = depth,
       .down = down,
       .across = across,
       .items = static_cast<int>(made == Role::kTaps ? problem.group_inputs : problem.batch),
       .groups = Divisor(static_cast<int>(problem.groups)),
       .summed = static_cast<int>(summed[made]),
       .made =
           static_cast<int>(made == Role::kInput ? problem.group_inputs : problem.group_outputs),
       .multiplies_padding = made != Role::kInput,
       .knows_filters = made != Role::kTaps,
       .source = gated(source),
       .filters = gated(filters),
       .result = gated(made),
       .second_result = {tensor(made, operands.second_result), tensor(made, operands.second_gate)},
       .bias = operands.bias,
       .blocks = blocks,
       .flags = {}},
      {.source = operands.values[source].element,
       .filters = operands.values[filters].element,
       .result = operands.values[made].element,
       .plain = std::ranges::all_of(axes, &SumAxis::is_plain),
       .source_gate = bool{operands.gates[source]},
       .filter_gate = bool{operands.gates[filters]},
       .result_gate = bool{operands.gates[made]},
       .second_result = bool{operands.second_result}}};
}

int widest_vector(const SumTensor& tensor, Scalar element, int columns) {
  if (tensor.strides[2] != 1 || element == Scalar::kFp64) return 1;
  const int bytes = scalar_bytes(element);
  const auto start = static_cast<long long>(reinterpret_cast<uintptr_t>(tensor.data) % 16 / bytes);
  return static_cast<int>(std::gcd(start | tensor.item_stride | tensor.group_stride |
                                       tensor.channel_stride | tensor.strides[0] |
                                       tensor.strides[1] | columns,
                                   16 / bytes));
}

// The factors are fitted to the worst of the inputs in tests/python/test_promises.py.
Margins margins_of(const Job& job, Role made, double points, bool sees_peaks) {
  const Format dtype = job.problem.dtype;
  const double tolerance = job.tolerance();
  // Rounding the result takes a part of that, and so does comparing with it and not the exact one.
  const double allowed =
      tolerance * (1 - 2 * tolerance) - (job.request.widened ? kBf16 : dtype).unit_roundoff();
  const double roundoff = job.splits_operands() ? 0x1p-22 : job.precision.unit_roundoff();
  // The larger a tile, the more the noise of one loud block can exceed the tile's mean.
  // A filter's gradient is judged whole.
  const double size = made == Role::kTaps ? 1 : std::max(points / 4096, 1.0);
  const bool narrow = is_16_bit(job.precision);
  const double spread = sees_peaks && made != Role::kTaps ? (narrow ? 2.5 : 8)
                        : narrow                          ? 4.1 * std::pow(size, 0.25)
                                                          : 8 * std::sqrt(size);
  constexpr double kSampleSpread = 6;
  return {static_cast<float>(spread * roundoff / allowed / std::sqrt(points)),
          static_cast<float>(kSampleSpread * roundoff / allowed),
          static_cast<float>(made == Role::kInput ? 2 * dtype.unit_roundoff() / tolerance : 0)};
}

Check check_of(const SumTask& task, Role made, const NoiseModel& model, bool may_mask) {
  const DirectSum& sum = task.sum;
  constexpr int kLargestMask = 4096;
  const int taps = sum.depth.taps * sum.down.taps * sum.across.taps;
  SumTensor runs = sum.filters.values;
  const int64_t stride = runs.strides[sum.across.taps > 1 ? 2 : sum.down.taps > 1 ? 1 : 0];
  runs.data = static_cast<std::byte*>(runs.data) +
              scalar_bytes(task.format.filters) * std::min<int64_t>(stride, 0) * (taps - 1);
  std::ranges::copy(std::array<int64_t, 3>{0, 0, std::abs(stride)}, runs.strides);
  // A complex transform gives each part of a result the noise of the other's filter too.
  const bool both_parts = sum.parts > sum.summed;
  if (both_parts) runs.item_stride = std::exchange(runs.channel_stride, 0);
  const int run_count = both_parts ? sum.parts : sum.summed;
  const bool follow = made != Role::kTaps && runs.item_stride == taps * runs.strides[2];
  const int joined = follow && int64_t{run_count} * taps < 1 << 30 ? run_count : 1;
  // They lie together, unless a stride leaves gaps.
  const auto meeting = [](const SumAxis& axis) {
    if (axis.tap_step == 1 && axis.meets(0) && axis.meets(axis.results - 1)) return axis.results;
    return static_cast<int>(std::ranges::count_if(std::views::iota(0, axis.results),
                                                  [&](int tap) { return axis.meets(tap); }));
  };
  return {.sum = sum,
          .levels = {},
          .depth = model.axes[0],
          .down = model.axes[1],
          .across = model.axes[2],
          .meeting_taps = made == Role::kTaps
                              ? meeting(sum.depth) * meeting(sum.down) * meeting(sum.across)
                              : 0,
          .filter_rows = Divisor(sum.down.results),
          .filter_columns = Divisor(sum.across.results),
          .margins = model.margins,
          .may_mask = may_mask && taps <= kLargestMask,
          .runs = runs,
          .run_count = run_count / joined,
          .run_taps = Divisor(joined * taps)};
}

CheckMemory::CheckMemory(const DirectSum& sum, Role made, bool gpu)
    : made(made),
      channels(int64_t{sum.groups.value} * sum.made),
      blocks(made == Role::kTaps ? 1 : sum.blocks.count.value),
      list_start(channels * int64_t{sizeof(FilterTraits<double>)}),
      flags_start(list_start + (gpu ? 4 * (sum.items * channels * blocks + 1) : 0)),
      total(flags_start + sum.items * channels * blocks) {}

void CheckMemory::give(Check& check, std::byte* memory) const {
  DirectSum& sum = check.sum;
  const bool of_taps = made == Role::kTaps;
  check.traits = memory;
  // The flags lie as the result does, so that neighbouring threads write neighbours.
  const SumTensor& result = sum.result.values;
  const bool channels_last =
      !of_taps && (sum.made > 1 ? result.channel_stride : result.group_stride) == 1;
  const int64_t by_channel = channels_last ? 1 : blocks;
  const int64_t by_block = channels_last ? channels : 1;
  sum.flags = {memory + flags_start,
               channels * blocks,
               sum.made * by_channel,
               by_channel,
               {0, 0, of_taps ? 0 : by_block}};
  int* const list = reinterpret_cast<int*>(memory + list_start);
  sum.list = {.length = of_taps ? nullptr : list,
              .places = list + 1,
              .all = static_cast<int>(sum.items * channels * sum.blocks.count.value),
              .made = Divisor(sum.made),
              .channels = Divisor(static_cast<int>(channels)),
              .channels_last = channels_last};
}

NoiseModel noise_model(const Job& job, const Tiling& tiling, Role made) {
  NoiseModel model{.margins = margins_of(job, made, real(point_count(tiling.fft_sizes)))};
  for (int i = 0; i < job.problem.rank; ++i) {
    const AxisTiles& tiles = tiling.axes[i];
    model.axes[kMaxRank - job.problem.rank + i] = {tiles.window(made), tiles.count};
  }
  return model;
}

}  // namespace halfwave
