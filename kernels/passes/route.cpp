#include <utility>

#include "kernels/passes/plan.h"

namespace halfwave::passes {
namespace {

int narrow(int64_t count) { return static_cast<int>(count); }

SideAxes samples_of(const Problem& problem, const Tiling& tiling, Role role, bool written) {
  SideAxes axes{};
  for (int i = 0; i < problem.rank; ++i) {
    const Axis& axis = problem.axes()[i];
    const AxisTiles& tiles = tiling.axes[i];
    const auto [first, step, count] = tiles.tile.placement(role);
    SideAxis& own = axes[kMaxRank - problem.rank + i];
    own = {narrow(first), count > 1 ? narrow(step) : 1, narrow(count),
           narrow(tiling.fft_sizes[i].fft_size)};
    if (role == Role::kTaps || tiles.whole) continue;
    own.cut.window = tiles.window(role);
    if (role != Role::kInput || !axis.repeats_samples()) continue;
    if (written) {
      own.cut.window.first += narrow(axis.before);
    } else {
      own.cut = {own.cut.window, axis.mode, narrow(axis.before), narrow(axis.after)};
    }
  }
  return axes;
}

}  // namespace

Route::Route(const Job& job, const Tiling& tiling, Role made)
    : job(job),
      tiling(tiling),
      made(made),
      signal(made == Role::kOutput ? Role::kInput : Role::kOutput),
      filter(made == Role::kTaps ? Role::kInput : Role::kTaps) {
  const Problem& problem = job.problem;
  for (const Role role : kResults) {
    Transform& transform = transforms[role];
    transform = {scalar_of(role == Role::kTaps ? job.sums() : job.precision), true};
    std::copy_n(tiling.fft_sizes.begin(), problem.rank, transform.axes.end() - problem.rank);
    std::vector<PassShape>& own = passes[role];
    own = forward_passes(transform, samples_of(problem, tiling, role, role == made),
                         transform.points(2), job.device);
    SideShape& tensor = own.front().source;
    tensor.layout = Layout::kFolded;
    tensor.element = scalar_of(problem.dtype);
    tensor.scaled = true;
    if (role == Role::kTaps && role != made) own.back().result.multiplied = true;
    if (role == made) own = inverted(std::move(own));
  }
  passes[made].back().measures = job.checked() && made != Role::kTaps;
  if (!fuses()) return;

  PassShape& middle = passes[signal].back();
  const PassShape& mirror = passes[made].front();
  middle.inverse = true;
  middle.measures = job.checked();
  middle.result = mirror.result;
  for (int axis = 0; axis < kDimensions; ++axis)
    middle.dimension[axis].reach[1] = mirror.dimension[axis].reach[1];
  passes[signal].insert(passes[signal].end(), passes[made].begin() + 1, passes[made].end());
  passes[made].clear();
}

Plane Route::planes(Role role, const Chunks& chunk) const {
  return {narrow(role == Role::kTaps ? chunk.outputs : chunk.items), narrow(chunk.groups),
          narrow(role == Role::kOutput ? chunk.outputs : chunk.inputs)};
}

Chunks Route::whole() const {
  const Problem& problem = job.problem;
  return {problem.batch * tiling.count(), problem.groups, problem.group_outputs,
          problem.group_inputs};
}

Workspace::Workspace(const Route& route, const Chunks& chunk) {
  const auto count = [&](Role role, const Chunks& of) {
    const auto [outers, groups, inners] = route.planes(role, of);
    return int64_t{outers} * groups * inners;
  };
  const auto take = [&](int64_t size) { return std::exchange(bytes, bytes + round_up(size, 256)); };
  take(kPartialBytes);
  for (const Role role : kResults) {
    sizes[role] = take(count(role, route.whole()) * int64_t{sizeof(Size)});
    const Transform& transform = route.transforms[role];
    // A tile that is filtered in one pass never leaves the chip.
    const bool in_memory =
        route.fuses() && role != Role::kTaps ? route.passes[role].size() > 1 : true;
    spectra[role] = take(in_memory ? count(role, chunk) * transform.points() * 2 *
                                         scalar_bytes(transform.operand)
                                   : 0);
  }
  constexpr int kMostWarps = 32;
  constexpr int kPointsAPart = 256;
  const std::vector<PassShape>& own = route.passes[route.signal];
  energy_parts = route.fuses()
                     ? kMostWarps * own[own.size() / 2].chunks()
                     : narrow(std::min<int64_t>(
                           divide_up(route.transforms.taps.points(), kPointsAPart), 8192));
  energies = take(route.job.checked() ? 4 * count(route.made, chunk) * energy_parts : 0);
}

}  // namespace halfwave::passes
