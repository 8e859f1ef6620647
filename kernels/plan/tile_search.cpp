#include "kernels/plan/tile_search.h"

#include "kernels/plan/arithmetic.h"

namespace halfwave {

std::optional<Tilings> plan_tiles(const Problem& problem, Format /*precision*/,
                                  const Device& /*device*/) {
  Tilings tilings;
  for (const Role made : {Role::kInput, Role::kTaps, Role::kOutput}) {
    Tiling& tiling = tilings.making(made);
    for (int i = 0; i < problem.rank; ++i) {
      const Axis& axis = problem.axes()[i];
      const bool depth = i + 2 < problem.rank;
      const bool last = i + 1 == problem.rank;
      const bool small = std::max(axis.size, axis.outputs()) <= 64 && axis.shortest_period() <= 128;
      const int outputs = static_cast<int>(divide_up<int64_t>(made == Role::kTaps ? 24 : 40, axis.stride));
      tiling.axes[i] = small && !depth ? whole_axis(axis)
                                       : cut_axis(axis, {outputs, made != Role::kOutput,
                                                         depth || axis.span() > 64, last ? 4 : 1});
      if (depth) continue;
      const int period = round_up(static_cast<int>(tiling.axes[i].tile.shortest_period()), last ? 16 : 8);
      if (period > 192) return std::nullopt;
      tiling.periods[i] = {period, 1, {period / 2}};
    }
  }
  return tilings;
}

}  // namespace halfwave
