#include "kernels/core/chunks.h"

#include <algorithm>
#include <stdexcept>

#include "kernels/line/launch.h"

namespace halfwave {
namespace {

// Arrays the size of a channel's spectrum that are alive at once, in the engines that keep them.
constexpr int64_t kLiveSpectra = 8;
// The same for a padded channel, where tiles are cut from it or folded from it.
constexpr int64_t kLivePaddedPlanes = 3;

// Of the input's and the output's side of one tile. A filter takes half of that.
int64_t tile_bytes(const Problem& problem, const Plan& plan, const Tiling& tiling) {
  const int64_t planes = problem.rank == 3 ? tiling.axes[0].tile.shortest_fft_size() : 1;
  return 2 * kLiveSpectra * planes * point_count(tiling.fft_sizes) * plan.sums.bytes();
}

// The most that one channel needs in any pass.
struct TiledBytes {
  int64_t tile = 0;
  int64_t all_tiles = 0;
  int64_t padded = 0;

  TiledBytes(const Problem& problem, const Plan& plan, const Tilings& tilings) {
    int64_t padded_plane = unscaled_format(problem, plan).bytes();
    for (const Axis& axis : problem.axes()) padded_plane *= axis.placement(Role::kInput).count;
    for (const Tiling& tiling : tilings.by_role) {
      tile = std::max(tile, tile_bytes(problem, plan, tiling));
      all_tiles = std::max(all_tiles, tiling.count() * tile_bytes(problem, plan, tiling));
      if (folds_gradient(problem, tiling)) padded = kLivePaddedPlanes * padded_plane;
    }
  }

  [[nodiscard]] int64_t filter() const { return tile / 2; }
};

// Takes whole items, then some channels of one item, and at last some tiles of one channel.
void plan_tiled_chunks(const Problem& problem, const TiledBytes& bytes, int64_t limit, Plan& plan) {
  const int64_t plane = bytes.padded + bytes.all_tiles;
  plan.output_chunk = plan.input_chunk = 1;
  plan.group_chunk = std::clamp<int64_t>(limit / (bytes.filter() + plane), 1, problem.groups);
  plan.batch_chunk =
      std::clamp<int64_t>((limit / plan.group_chunk - bytes.filter()) / plane, 1, problem.batch);
  plan.workspace = std::min(plan.group_chunk * (bytes.filter() + plan.batch_chunk * plane),
                            std::max(limit, bytes.filter() + bytes.padded + bytes.tile));
}

}  // namespace

int64_t tile_chunk(const Problem& problem, const Plan& plan, Role result) {
  if (!plan.tilings) return 1;
  const TiledBytes bytes(problem, plan, *plan.tilings);
  const int64_t plane = (plan.workspace / plan.group_chunk - bytes.filter()) / plan.batch_chunk;
  return (plane - bytes.padded) / tile_bytes(problem, plan, plan.tilings->making(result));
}

void plan_line_chunks(const Problem& problem, int64_t limit, const Device& device, Plan& plan) {
  const LinePlan line = plan.line.value();
  if (plan.engine == Engine::kSimulated) {
    // It takes all the tiles of a line at once.
    const Axis& axis = problem.axes()[0];
    plan.axes[0].fft_size *= std::max(line.tiles(axis, false), line.tiles(axis, true));
    plan_chunks(problem, limit, plan);
    plan.axes[0].fft_size = line.fft_size();
    return;
  }
  Problem chunk = problem;
  plan.batch_chunk = chunk.batch = LineSchedule::most_items(problem, line, limit);
  const LineSchedule forward(chunk, line, {}, device, limit);
  const LineSchedule backward(chunk, line, {true, true, true}, device, limit);
  plan.group_chunk = forward.chunk_channels();
  plan.workspace = std::max(forward.workspace_bytes(), backward.workspace_bytes());
}

// Takes whole items while they fit in the limit, then some groups of one item, and at last some
// filters of one group.
void plan_chunks(const Problem& problem, int64_t limit, Plan& plan) {
  if (plan.tilings) {
    plan_tiled_chunks(problem, {problem, plan, *plan.tilings}, limit, plan);
    return;
  }
  const int64_t inputs = problem.group_inputs;
  const int64_t outputs = problem.group_outputs;
  const int64_t spectrum_bytes = kLiveSpectra * point_count(plan.axes) * plan.sums.bytes();
  const int64_t room = limit / spectrum_bytes;
  const int64_t item = inputs + outputs;
  if (item > (int64_t{1} << 60) / spectrum_bytes) {
    throw std::runtime_error("the spectra of one group would take over 2^60 bytes");
  }
  const int64_t filter_room = item + inputs * outputs <= room ? room : (room - item) / 2;
  plan.output_chunk = std::clamp<int64_t>(filter_room / inputs, 1, outputs);
  plan.input_chunk = std::clamp<int64_t>(filter_room / outputs, 1, inputs);
  const int64_t filters = std::max(plan.output_chunk * inputs, plan.input_chunk * outputs);
  plan.group_chunk = std::clamp<int64_t>(room / (inputs * outputs + item), 1, problem.groups);
  plan.batch_chunk =
      std::clamp<int64_t>((room / plan.group_chunk - filters) / item, 1, problem.batch);
  plan.workspace = plan.group_chunk * (filters + plan.batch_chunk * item) * spectrum_bytes;
}

}  // namespace halfwave
