#include "kernels/spectral/plan.h"

#include <ranges>

namespace halfwave::spectral {
namespace {

// Arrays the size of a padded channel that are alive at once, where tiles are cut or folded.
constexpr int64_t kLivePaddedPlanes = 3;

// Of the input's and the output's side of one tile. A filter takes half of that.
int64_t tile_bytes(const Job& job, const Tiling& tiling) {
  const bool sums_depth = job.problem.rank == 3 && tiling.fft_sizes[0].fft_size == 1;
  const int64_t planes = sums_depth ? tiling.axes[0].tile.shortest_fft_size() : 1;
  return 2 * live_spectra(job) * planes * point_count(tiling.fft_sizes) * job.sums().bytes();
}

// The most that one channel needs in any pass.
struct TiledBytes {
  int64_t tile = 0;
  int64_t all_tiles = 0;
  int64_t padded = 0;

  TiledBytes(const Job& job, const Tilings& tilings) {
    int64_t padded_plane = job.unscaled_format().bytes();
    for (const Axis& axis : job.problem.axes()) padded_plane *= axis.placement(Role::kInput).count;
    for (const Tiling& tiling : tilings.by_role) {
      tile = std::max(tile, tile_bytes(job, tiling));
      all_tiles = std::max(all_tiles, tiling.count() * tile_bytes(job, tiling));
      if (folds_gradient(job.problem, tiling)) padded = kLivePaddedPlanes * padded_plane;
    }
  }

  [[nodiscard]] int64_t filter() const { return tile / 2; }
};

// Takes whole items, then some channels of one item, and at last some tiles of one channel.
Chunks plan_tiled_chunks(const Job& job, const Tilings& tilings) {
  if (job.problem.empty()) return {};
  const TiledBytes bytes(job, tilings);
  const int64_t limit = job.request.workspace_limit;
  const int64_t plane = bytes.padded + bytes.all_tiles;
  const auto groups = std::clamp<int64_t>(limit / (bytes.filter() + plane), 1, job.problem.groups);
  const auto items =
      std::clamp<int64_t>((limit / groups - bytes.filter()) / plane, 1, job.problem.batch);
  return {items, groups, 1, 1,
          std::min(groups * (bytes.filter() + items * plane),
                   std::max(limit, bytes.filter() + bytes.padded + bytes.tile))};
}

Plan whole(const Job& job, const AxisPlans& sizes) {
  return {whole_tilings(job.problem, sizes), plan_chunks(job, point_count(sizes))};
}

// Halves the tile along the axis that loses least by it, until one fits the workspace.
std::optional<Tiling> fitting_tiles(const Job& job, bool backward) {
  const Problem& problem = job.problem;
  Tiling tiling = whole_tilings(problem, {}).making(Role::kOutput);
  while (true) {
    tiling.fft_sizes = plan_library_axes(tile_problem(problem, tiling), is_16_bit(job.precision));
    const TiledBytes bytes(job, {{tiling, tiling, tiling}});
    if (bytes.filter() + bytes.padded + bytes.tile <= job.request.workspace_limit) return tiling;
    const auto advance = [&](int i) {
      return tiling.axes[i].whole ? problem.axes()[i].outputs() : tiling.axes[i].cut.outputs;
    };
    const auto spans = [&](int i) {
      const Axis& axis = problem.axes()[i];
      return advance(i) > 1 ? real(advance(i) * axis.stride) / real(axis.span()) : 0;
    };
    const int axis = std::ranges::max(std::views::iota(0, problem.rank), {}, spans);
    if (spans(axis) < 1) return std::nullopt;
    tiling.axes[axis] =
        cut_axis(problem.axes()[axis], {static_cast<int>(divide_up(advance(axis), 2)), backward});
  }
}

}  // namespace

Supported<Plan> plan(const Job& job) {
  const auto& [problem, request, device, engine, precision] = job;
  if (precision != kFp32 && precision != kFp64) {
    if (!is_16_bit(precision)) return "it has only fp64, fp32, fp16 and bf16 transforms";
    // cuFFT's 16-bit transforms need not sum in fp32.
    if (!request.engine) return "its 16-bit transforms run only when it is named";
    if (!device.has_cufft()) return "its 16-bit transforms need a GPU and a build with CUDA";
    if (precision == kBf16 && !device.has_tensor_cores()) return "bf16 needs sm_80 or later";
  }
  if (has_too_many_points(problem)) return "it transforms up to 2^31 points in a channel";
  Plan uncut = whole(job, plan_library_axes(problem, is_16_bit(precision)));
  const auto is_short = [](const Axis& axis) { return axis.padded() < 1 << 30; };
  if (uncut.chunks.workspace <= request.workspace_limit || !problem.depthwise() ||
      !std::ranges::all_of(problem.axes(), is_short))
    return uncut;
  const std::optional<Tiling> forward = fitting_tiles(job, false);
  const std::optional<Tiling> backward = fitting_tiles(job, true);
  if (!forward || !backward) return uncut;
  return plan_simulation(job, Tilings{{*backward, *backward, *forward}});
}

Plan plan_simulation(const Job& job, const std::optional<Tilings>& tiles) {
  if (tiles) return {*tiles, plan_tiled_chunks(job, *tiles)};
  return whole(job, plan_matrix_axes(job.problem));
}

int64_t tile_chunk(const Job& job, const Plan& plan, Role result) {
  const TiledBytes bytes(job, plan.tilings);
  const Chunks& chunks = plan.chunks;
  const int64_t plane = (chunks.workspace / chunks.groups - bytes.filter()) / chunks.items;
  return (plane - bytes.padded) / tile_bytes(job, plan.tilings.making(result));
}

PerResult<double> cost(const Job& job, const Plan& plan) {
  constexpr double kCalls = 14;  // For each transform of a chunk of a tensor.
  constexpr double kTrips = 14;  // Reads and writes of a spectrum, for each channel.
  const auto& [problem, request, device, engine, precision] = job;
  // In the sum over channels: complex products a second, and the time of the smallest matrix.
  const double product_rate = device.gpu ? 7e11 * device.scalar_speed() : 3e9;
  const double matrix_seconds = device.gpu ? 2.5e-9 : 0;

  const auto count_of = [](int64_t count, int64_t chunk) {
    return divide_up(count, std::max<int64_t>(chunk, 1));
  };
  const double filters = real(problem.groups * problem.group_inputs * problem.group_outputs);
  const double tiles = real(plan.tilings.making(Role::kOutput).count());
  const double pairs = real(problem.batch) * tiles * filters;
  const double points = real(point_count(fft_sizes(plan, Role::kOutput)));
  // Each chunk of a group's filters transforms the input anew.
  const int64_t chunks = count_of(problem.group_outputs, plan.chunks.outputs);
  const double channels = tiles * real(problem.batch * problem.groups *
                                       (chunks * problem.group_inputs + problem.group_outputs));
  const double passes = tiles * real(count_of(problem.batch, plan.chunks.items));
  const double matrices = problem.group_inputs > 1 ? real(chunks * problem.groups) * passes : 0;
  const double work =
      (channels + tiles * filters) * points * job.sums().bytes() * kTrips / device.bandwidth() +
      points / 2 * (pairs / product_rate + matrices * matrix_seconds);
  const double calls = kCalls * device.call_seconds() * real(chunks) *
                       real(count_of(problem.groups, plan.chunks.groups)) * (1 + 2 * passes);
  // A GPU takes half as long over a small call as the host does, and they work at the same time.
  const double seconds =
      device.gpu ? std::max(calls, calls / 2 + work) : calls + work / request.threads;
  return {seconds, seconds, seconds};
}

void describe(std::ostream& text, const Job& job, const Plan& plan, Role made) {
  describe_tiling(text, job, plan.tilings, made);
  describe_chunks(text, plan.chunks);
}

}  // namespace halfwave::spectral
