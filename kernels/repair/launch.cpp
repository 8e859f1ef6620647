#include "kernels/repair/launch.h"

#include <algorithm>

namespace halfwave {

HALFWAVE_MEMBERS(CheckLayout, rank, depthwise, channels_last, tiled, interleaved)
HALFWAVE_MEMBERS(CheckShape, format, vector, team, layout, gating, one_run)
HALFWAVE_MEMBERS(RepairShape, format, slides, lanes, shares, tensor_cores, cluster)

namespace on_gpu {
namespace {

constexpr int kResidentBlocks = 3;  // Of the repair.

// So that a thread mostly has all its loads in flight at once, where that leaves the card room.
int team_for(int64_t loads, int64_t teams) {
  if (loads <= 128 || (loads <= 1024 && teams > 2048)) return 32;
  return loads <= 4096 || teams > 512 ? 256 : 1024;
}

// A part of the taps is mostly enough to tell, and adding up takes a team longer than reading it.
int team_for_gradient(const Check& check, int64_t filters) {
  const DirectSum& sum = check.sum;
  const int taps = sum.depth.results * sum.down.results * sum.across.results;
  const int loads = std::max(check.meeting_taps == taps ? taps / 4 : taps, check.terms);
  if (loads <= 64 && filters >= 8192) return 1;
  return loads <= 256 ? 32 : team_for(loads, filters);
}

CheckLayout layout_of(const Check& check) {
  const DirectSum& sum = check.sum;
  const std::array axes{check.depth, check.down, check.across};
  const bool flat = sum.depth.results == 1 && check.depth.tiles == 1;
  return {.rank = sum.blocks.line ? 1
                  : flat          ? 2
                                  : 3,
          .depthwise = sum.made == 1,
          .channels_last = sum.list.channels_last,
          .tiled = std::ranges::any_of(axes, [](const TileAxis& axis) { return axis.tiles > 1; }),
          .interleaved = std::ranges::any_of(
              axes, [](const TileAxis& axis) { return axis.window.phases > 1; })};
}

// Each of `count` things gets `threads` threads.
void launch_check(std::string_view name, std::string_view body, const Check& check,
                  CheckShape shape, int64_t count, int threads, const Launcher& launch) {
  const CheckArguments arguments{check, static_cast<int>(count)};
  launch({.name = name,
          .header = "kernels/repair/check.cuh",
          .arguments_type = "CheckArguments",
          .body = body,
          .shape_type = "CheckShape",
          .shape = fields(shape),
          .threads = shape.threads(),
          .blocks_per_multiprocessor =
              threads < shape.team && shape.format.source != Scalar::kFp64 ? 10 : 1,
          .shared_bytes = 32 * sizeof(TapCounts<double>),
          .starts_early = true,
          .blocks = divide_up(count * threads, shape.threads())},
         &arguments);
}

}  // namespace

void check_blocks(const Check& check, SumFormat format, const Launcher& launch) {
  const DirectSum& sum = check.sum;
  const int64_t channels = int64_t{sum.groups.value} * sum.made;
  const int taps = widest_vector(check.runs, format.filters, check.run_taps.value);
  const int team = team_for(sum.terms() / taps, channels);
  launch_check("halfwave_describe_filters", "describe_filters<kShape>(arguments)", check,
               {.format = {format.source, format.filters},
                .vector = taps,
                .team = team,
                .one_run = check.run_count == 1},
               channels, team, launch);
  int vector = Blocks::kSide;
  for (const SumTensor& tensor :
       {sum.result.values, sum.result.gate, sum.second_result.values, sum.second_result.gate}) {
    if (tensor.data != nullptr)
      vector = lesser(vector, widest_vector(tensor, format.result, sum.across.results));
  }
  const Gating gating = format.result_gate                ? Gating::kApplied
                        : sum.result.gate.data != nullptr ? Gating::kLater
                                                          : Gating::kNone;
  launch_check("halfwave_check_blocks", "check_blocks<kShape>(arguments)", check,
               {.format = format, .vector = vector, .layout = layout_of(check), .gating = gating},
               sum.list.all, 1, launch);
}

void check_filters(const Check& check, SumFormat format, const Launcher& launch) {
  const DirectSum& sum = check.sum;
  const int64_t filters = int64_t{sum.items} * sum.groups.value * sum.made;
  const int team = team_for_gradient(check, filters);
  launch_check("halfwave_check_filters", "check_filters<kShape>(arguments)", check,
               {.format = {.source = format.source, .result = format.result}, .team = team},
               filters, team, launch);
}

void choose_stand_ins(const Check& check, int least, bool* wanted, const Launcher& launch) {
  const StandInArguments arguments{check, least, wanted};
  const bool few = check.sum.blocks.count.value <= 1024;
  launch({.name = "halfwave_choose_stand_ins",
          .header = "kernels/repair/check.cuh",
          .arguments_type = "StandInArguments",
          .body = few ? "choose_stand_ins<64>(arguments)" : "choose_stand_ins<1024>(arguments)",
          .key = {int{few}},
          .threads = few ? 64 : 1024,
          .shared_bytes = 32 * sizeof(float),
          .starts_early = true,
          .blocks = int64_t{check.sum.items} * check.sum.groups.value},
         &arguments);
}

RepairLaunch repair_launch(const SumTask& task, const Device& device) {
  constexpr int kLongSum = 1024;
  const auto& [sum, format, may_use_tensor_cores] = task;
  RepairShape shape{.format = format,
                    .slides = sum.across.slides(),
                    .lanes = sum.terms() > kLongSum ? 32 : 4,
                    .shares = sum.made >= Blocks::kSide};
  // What a fold adds up would have to be rounded.
  shape.tensor_cores = may_use_tensor_cores && shape.shares && device.has_tensor_cores() &&
                       scalar_bytes(format.source) == 2 && format.filters == format.source &&
                       !sum.depth.folds && !sum.down.folds && !sum.across.folds;
  // Clusters pay where sums are long and few: a unit's of many channels, or a gradient's.
  const bool has_few_sums = shape.shares || !sum.knows_filters;
  if (has_few_sums && shape.lanes == 32 && device.has_clusters()) shape.cluster = 8;
  // All are resident, and an odd number: see FlaggedBlocks. Clusters leave some room unused.
  const int blocks = kResidentBlocks * device.multiprocessors;
  const int runs = divide_up(sum.made, RepairShape::kSharingChannels);
  RepairArguments arguments{
      .sum = sum,
      .grid = (shape.cluster == 1 ? blocks - 2 : blocks * 7 / 8 / shape.cluster) | 1,
      .depth_taps = Divisor(sum.depth.taps),
      .row_taps = Divisor(sum.down.taps),
      .channel_runs = Divisor(runs),
      .units = sum.list.all / sum.made * runs};
  // The weight's gradient has few flags, and sums too long to make for their neighbours.
  if (shape.shares && sum.knows_filters && sum.items > 1) arguments.edges = ThinEdges(sum);
  return {shape, arguments};
}

void sum_flagged(const SumTask& task, const Device& device, const Launcher& launch) {
  auto [shape, arguments] = repair_launch(task, device);
  arguments.grid = lesser(arguments.grid, task.sum.list.all | 1);
  launch({.name = "halfwave_repair",
          .header = "kernels/repair/kernel.cuh",
          .arguments_type = "RepairArguments",
          .body = "Repair<kShape>(arguments).run()",
          .shape_type = "RepairShape",
          .shape = fields(shape),
          .threads = RepairShape::kThreads,
          .blocks_per_multiprocessor = kResidentBlocks,
          .cluster = shape.cluster,
          .shared_bytes = shape.shared_bytes(),
          .starts_early = true,
          .blocks = int64_t{arguments.grid} * shape.cluster},
         &arguments);
}

}  // namespace on_gpu
}  // namespace halfwave
