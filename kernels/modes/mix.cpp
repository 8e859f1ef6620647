#include "kernels/modes/plan.h"

namespace halfwave::modes {

HALFWAVE_MEMBERS(MixShape, outers, inners, vector, conjugates)

void launch_mix(MixArguments arguments, bool conjugates_first, bool conjugates_second,
                const Launcher& launch) {
  const auto has_pairs = [&](const MixFactor& factor) {
    const auto start = static_cast<long long>(reinterpret_cast<uintptr_t>(factor.data) % 16 / 8);
    return factor.mode == 1 &&
           (start | factor.own | factor.group | factor.term | arguments.modes) % 2 == 0;
  };
  const auto own = [](int count) { return count <= 4 ? 1 : count <= 8 ? 2 : 4; };
  const MixShape shape{own(arguments.first.count),
                       own(arguments.second.count),
                       has_pairs(arguments.first) && has_pairs(arguments.second) ? 2 : 1,
                       {conjugates_first, conjugates_second}};
  arguments.outer_tiles = Divisor(divide_up(arguments.first.count, MixShape::kSide * shape.outers));
  arguments.inner_tiles =
      Divisor(divide_up(arguments.second.count, MixShape::kSide * shape.inners));
  arguments.mode_tiles = Divisor(divide_up(arguments.modes, MixShape::kModes));
  launch({.name = "halfwave_modes_mix",
          .header = "kernels/modes/mix.cuh",
          .arguments_type = "modes::MixArguments",
          .body = "modes::Mix<kShape>(arguments).run()",
          .shape_type = "modes::MixShape",
          .shape = fields(shape),
          .threads = MixShape::kThreads,
          .blocks_per_multiprocessor = 5,
          .shared_bytes = 4 * MixShape::kSteps * shape.step_words(),
          .starts_early = true,
          .blocks = int64_t{arguments.groups} * arguments.outer_tiles.value *
                    arguments.inner_tiles.value * arguments.mode_tiles.value},
         &arguments);
}

}  // namespace halfwave::modes
