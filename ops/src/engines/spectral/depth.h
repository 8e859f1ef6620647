// A tile of a volume: its planes are transformed, and their products are summed along its depth.
#pragma once

#include "ops/src/engines/common/transform.h"

namespace halfwave {

// Whether the job's first axis is such a depth. Its problem is then depthwise.
inline bool sums_along_depth(const Job& job) {
  return job.problem.rank == 3 && job.plan.axes[0].fft_size == 1;
}

// The last axis of its spectra is [plane, frequency].
std::unique_ptr<Transform> make_plane_by_plane_transform(const Job& job, at::Device device);

// The spectra of `result`, from those of the two other roles, in Role's order. Their leading axes
// broadcast. The caller conjugates.
at::Tensor sum_along_depth(const Axis& depth, Role result, const at::Tensor& first,
                           const at::Tensor& second);

}  // namespace halfwave
