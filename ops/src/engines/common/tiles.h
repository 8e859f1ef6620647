// The overlap-save tiles that make one result, as tensors.
#pragma once

#include "kernels/core/planning/chunks.h"
#include "kernels/core/tiling.h"
#include "ops/src/engines/engine.h"

namespace halfwave {

// A job whose every axis is transformed whole, at these sizes.
struct FftJob : Job {
  AxisPlans fft_sizes;

  // Whether these are the GPU's passes through memory.
  [[nodiscard]] bool runs_passes() const { return fft_sizes[0].complex; }
  // Whether values of this format are transformed by plain butterflies, and not by matrices.
  [[nodiscard]] bool has_butterflies(Format format) const {
    return engine == Engine::kVendor || runs_cpu_kernels() || (runs_passes() && format == sums());
  }

  // Whether the first axis is a volume's depth, which is not transformed: the products of its
  // planes' spectra are summed. The problem is then depthwise.
  [[nodiscard]] bool sums_along_depth() const {
    return problem.rank == 3 && fft_sizes[0].fft_size == 1;
  }
};

// Tiles are numbered with the last axis fastest.
class Tiles {
 public:
  Tiles(const Job& job, const Tiling& tiling);

  [[nodiscard]] const Problem& whole() const { return whole_; }
  // Each tile of each item is an item of this job.
  [[nodiscard]] const FftJob& job() const { return job_; }
  [[nodiscard]] const Tiling& tiling() const { return tiling_; }
  [[nodiscard]] Range all() const { return {0, tiling_.count()}; }

  // Whether a cut axis has padding that repeats samples. Windows of the input and of its gradient
  // then lie on the tensor that `padded` gives, and that `folded` takes.
  [[nodiscard]] bool pads() const { return folds_gradient(whole_, tiling_); }
  [[nodiscard]] at::Tensor padded(at::Tensor input) const;
  [[nodiscard]] at::Tensor folded(at::Tensor gradient) const;
  [[nodiscard]] int64_t length(int axis, Role role) const;

  // From [items, channels, ...] to [tiles * items, channels, ...], and back.
  [[nodiscard]] at::Tensor cut(const at::Tensor& planes, Role role, Range range) const;
  void paste(const at::Tensor& windows, Role role, Range range, const at::Tensor& planes) const;

  // The samples of a tile on one axis, repeats included, that are not zeros from outside.
  [[nodiscard]] int64_t live_samples(int axis, Role role, int tile) const;

 private:
  struct Overlap {
    int64_t in_window;
    int64_t in_tensor;
    int64_t count;
  };

  [[nodiscard]] bool pads(int axis) const;
  [[nodiscard]] Overlap overlap(int axis, Role role, int tile) const;
  // Visits two views of the samples that each window shares with the tensor.
  template <class Visit>
  void for_each_overlap(const at::Tensor& windows, const at::Tensor& planes, Role role, Range range,
                        Visit visit) const;

  Problem whole_;
  Tiling tiling_;
  FftJob job_;
};

}  // namespace halfwave
