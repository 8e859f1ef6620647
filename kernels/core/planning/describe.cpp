#include "kernels/core/planning/describe.h"

namespace halfwave {

void describe_transform(std::ostream& text, const Job& job, const AxisPlans& sizes) {
  text << "\n  transform: ";
  for (int i = 0; i < job.problem.rank; ++i) {
    const AxisPlan& axis = sizes[i];
    text << (i > 0 ? " x " : "");
    axis.fft_size == 1 ? text << "direct sum" : text << axis.fft_size;
    if (axis.stages < 2) continue;
    text << " (radices";
    for (int stage = 0; stage < axis.stages; ++stage) text << ' ' << axis.radices[stage];
    text << ')';
  }
  text << ", sums in " << job.sums().name();
}

void describe_tiling(std::ostream& text, const Job& job, const Tilings& tilings, Role made) {
  const Tiling& tiling = tilings.making(made);
  describe_transform(text, job, tiling.fft_sizes);
  if (tiling.count() == 1) return;
  text << "\n  tiles: " << tiling.count() << " in a channel, each of ";
  for (int i = 0; i < job.problem.rank; ++i)
    text << (i > 0 ? " x " : "") << tiling.axes[i].window(made).count;
  text << " outputs";
}

void describe_chunks(std::ostream& text, const Chunks& chunks) {
  text << "\n  workspace: " << chunks.workspace << " bytes, for " << chunks.items << " items and "
       << chunks.groups << " groups at a time";
}

}  // namespace halfwave
