#include "ops/src/engines/common/results.h"

#include <ATen/ops/empty.h>

#include "ops/src/engines/common/tiles.h"

namespace halfwave {

at::MemoryFormat layout_of(const Problem& problem) {
  if (!problem.channels_last) return at::MemoryFormat::Contiguous;
  return problem.rank == 2 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::ChannelsLast3d;
}

at::Tensor empty_output(const Problem& problem, const at::Tensor& like) {
  return at::empty(
      sizes_of(problem, Role::kOutput, {problem.batch, problem.groups * problem.group_outputs}),
      like.options(), layout_of(problem));
}

at::Tensor empty_input_gradient(const Job& job, const at::Tensor& like) {
  const Problem& problem = job.problem;
  const Tiles tiles(job, Role::kInput);
  at::DimVector sizes{problem.batch, problem.groups * problem.group_inputs};
  bool has_gaps = false;
  for (int i = 0; i < problem.rank; ++i) {
    sizes.push_back(tiles.length(i, Role::kInput));
    const Window& window = tiles.tiling().axes[i].input;
    has_gaps = has_gaps || window.phases < window.pitch;
  }
  const at::Tensor gradient = tiles.pads() ? at::empty(sizes, like.options().dtype(at::kFloat))
                                           : at::empty(sizes, like.options(), layout_of(problem));
  return has_gaps ? gradient.zero_() : gradient;
}

at::Tensor finished_input_gradient(const Job& job, const at::Tensor& written,
                                   const at::Tensor& like) {
  const Tiles tiles(job, Role::kInput);
  if (!tiles.pads()) return written;
  return tiles.folded(written).to(like.scalar_type(), false, false, layout_of(job.problem));
}

}  // namespace halfwave
