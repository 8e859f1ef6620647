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

Route::Route(const Job& job, const Tiling& tiling, Role made, bool follows)
    : job(job),
      tiling(tiling),
      made(made),
      signal(made == Role::kOutput ? Role::kInput : Role::kOutput),
      filter(made == Role::kTaps ? Role::kInput : Role::kTaps),
      follows(follows) {
  const Problem& problem = job.problem;
  for (const Role role : kResults) {
    const SideAxes samples = samples_of(problem, tiling, role, role == made);
    const bool folds = role == made && role == Role::kInput && folds_gradient(problem, tiling);
    tensors[role] = {.layout = uses_library() ? Layout::kReal : Layout::kFolded,
                     .element = scalar_of(folds && problem.dtype != kFp64 ? kFp32 : problem.dtype),
                     .scaled = true,
                     .axes = {samples[0], samples[1], samples[2]}};
    Transform& transform = transforms[role];
    transform = {scalar_of(role == Role::kTaps ? job.sums() : job.precision), true,
                 fuses() && !follows && problem.rank == 2};
    std::copy_n(tiling.fft_sizes.begin(), problem.rank, transform.axes.end() - problem.rank);
    if (uses_library()) {
      for (int axis = 0; axis < kMaxRank; ++axis)
        transform.axes[axis] = {
            .stages = 1,
            .radices = {axis == 2 ? samples[axis].period / 2 + 1 : samples[axis].period}};
      continue;
    }
    std::vector<PassShape>& own = passes[role];
    own = forward_passes(transform, samples, transform.points(2), job.device);
    SideShape& end = own.front().source;
    end.layout = Layout::kFolded;
    end.element = tensors[role].element;
    end.scaled = true;
    if (role == made) own = inverted(std::move(own));
  }
  if (uses_library()) return;
  passes[made].back().measures = job.checked() && made != Role::kTaps;
  const PassShape last = passes[signal].back();
  if (follows) passes[signal].clear();
  if (!fuses()) return;

  PassShape& middle = passes[made].front();
  middle.filters = true;
  middle.measures = job.checked();
  if (!follows) {
    middle.forward = true;
    middle.source = last.source;
    for (int axis = 0; axis < kDimensions; ++axis)
      middle.dimension[axis].reach[0] = last.dimension[axis].reach[0];
    passes[signal].pop_back();
  }
  passes.taps.back().result.multiplied = true;
  passes.taps.back().result.woven = middle.weaves_filter() ? middle.outermost() : 0;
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
  int64_t partials = 0;
  for (const Role role : kResults) {
    int64_t samples = 1;
    for (const SideAxis& axis : route.tensors[role].axes) samples *= axis.count;
    partials = std::max(partials, count(role, route.whole()) * divide_up(samples, kLeastPart));
  }
  take(std::min(kPartialBytes, partials * int64_t{sizeof(Size)}));
  const int64_t points = route.transforms.taps.points();
  int64_t most_planes = 0;
  for (const Role role : kResults) {
    const bool borrowed = route.follows && role == route.signal;
    // A route that fuses goes on in the signal's place, and one pass alone never leaves the chip.
    const bool in_memory = !route.fuses() || role == Role::kTaps ||
                           (role == route.signal && !route.passes[role].empty());
    const int64_t plane = points * 2 * scalar_bytes(route.transforms[role].operand);
    sizes[role] = take(borrowed ? 0 : count(role, route.whole()) * int64_t{sizeof(Size)});
    spectra[role] = take(in_memory && !borrowed ? count(role, chunk) * plane : 0);
    most_planes = std::max(most_planes, count(role, chunk));
  }
  const std::vector<PassShape>& of_taps = route.passes.taps;
  const bool weaves = of_taps.size() > 1 && of_taps.back().result.woven > 0;
  filters = weaves ? take(count(Role::kTaps, chunk) * points * 8) : spectra.taps;
  if (route.uses_library()) {
    library_bytes = route.follows ? 0 : most_planes * points * 2 * route.job.sums().bytes();
    periods = take(library_bytes);
  }
  constexpr int kMostWarps = 32;
  constexpr int kPointsAPart = 256;
  energy_parts = route.fuses() ? kMostWarps * route.passes[route.made].front().chunks()
                               : narrow(std::min<int64_t>(divide_up(points, kPointsAPart), 8192));
  energies = take(route.job.checked() ? 4 * count(route.made, chunk) * energy_parts : 0);
}

int64_t allocation(const Job& job, const Plan& plan, Role made, bool joint) {
  const auto bytes = [&](Role role, bool follows) {
    return Workspace(Route(job, plan.tilings.making(role), role, follows),
                     joint ? plan.joint.value() : plan.chunks[role])
        .bytes;
  };
  return bytes(made, false) + (joint ? bytes(Role::kInput, true) : 0);
}

}  // namespace halfwave::passes
